"""This package builds the module that is shipped, as TorchScript or ONNX, and checks it."""
