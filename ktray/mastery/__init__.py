"""This package says what a student knows, from a trained `irt` model.

*Mastery* of a skill is the chance of answering an average item of it that the student has not met,
leaving aside a good or a bad day and having just practised. `ktray.models.irt` says why it never
moves the wrong way.

- `filtered` runs one trained model over whole histories, and looks up any point of them.
- `estimates` averages the trained models of an export, and gives mastery with its interval.
"""
