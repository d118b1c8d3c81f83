"""Make Triton interpret its kernels on the CPU when there is no GPU.

Triton reads the variable only once, so it is set here, before any test imports Triton.
"""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
