"""This package lets ktray search the models of the pyKT toolkit, as `--model pykt:NAME`.

pyKT is an optional dependency. Its own code builds each model and computes its loss.

- `catalog` is the table of its models, with their hyperparameters, and of those that are refused.
- `calls` has the few ways in which its models are asked for predictions.
- `batches` lays responses out as pyKT's data loaders do.
- `adapter` wraps one of its models as a `ktray.Model`.
- `special_cases` has the wrappers that need more, such as a graph that is made from the data.
- `library` imports pyKT, and makes its code run on the device that ktray chose.
- `classes` turns a name into a wrapper class.
"""
