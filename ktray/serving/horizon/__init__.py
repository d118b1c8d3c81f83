"""This package predicts several steps ahead, for `ktray evaluate --horizon`.

A *forecast* predicts one response, its *target*, from the student's history up to a *cut*. The
responses from the cut up to the target are *hidden*. The result is what a live session would
predict, had it stopped at the cut and been asked the target's question next.

- `hiding` decides where the cuts lie, and what a model is told about a target.
- `predict` chooses a way to compute the forecasts, from `built_in` or `any_model`.
"""
