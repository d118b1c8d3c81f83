"""Show what a trained model has learned, as tables and pictures in a run's `explain/` folder.

Start at `run.py`. `relevance`, `concepts` and `traces` do the measuring. `model_exhibits` and
`student_exhibits` turn the results into *exhibits*, each a table with its picture. `plots` and
`drawing` draw the pictures. `student_mastery` and `class_mastery` make the exhibits of `irt`'s
mastery, which `mastery_panels` and `class_heatmap` draw.
"""
