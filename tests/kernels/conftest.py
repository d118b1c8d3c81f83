"""Without a GPU, Triton interprets. It reads the variable once, so this precedes its import."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
