"""This package puts a trained model to use.

- One student at a time: `predictor` (Python) and `http` (ktray serve), both built on `live_step`
  and `live_mastery`.
- A whole log: `predict` (ktray predict) and `evaluate` (ktray evaluate).
- Another runtime: `onnx_export` (ktray export).
"""
