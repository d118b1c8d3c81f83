"""PyTorch's undocumented names, which any release may move. Each has one place in the package.

`tests/training/test_optimizer.py` and `test_cpu.py` hold what those places compute.
"""

import ast
from pathlib import Path

import torch

import ktray

PACKAGE = Path(ktray.__file__).parent
PLACES = {
    "torch._foreach_lerp_": ["training/optimizer.py"],
    "torch._fused_adamw_": ["training/optimizer.py"],
    "Tensor._indices": ["training/optimizer.py"],
    "Tensor._values": ["training/optimizer.py"],
    "Module._load_from_state_dict": ["models/layers/forest.py"],
    "torch.ops": ["kernels/cpu/layers.py"],
    "torch.utils._python_dispatch.TorchDispatchMode": ["training/allocations.py"],
}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_names(source):
    owners = {"Tensor": dir(torch.Tensor), "Module": dir(torch.nn.Module())}
    for node in ast.walk(ast.parse(source)):
        paths = []
        if isinstance(node, ast.Attribute):
            paths = [ast.unparse(node)]
            if is_private(node.attr):
                yield from (f"{kind}.{node.attr}" for kind in owners if node.attr in owners[kind])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [prefix + alias.name for alias in node.names]
        for path in paths:
            root, *parts = path.split(".")
            if root in ("torch", "nn") and (parts == ["ops"] or any(map(is_private, parts))):
                yield path


def test_each_private_name_of_torch_is_used_in_one_module():
    places_of_name = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        for name in set(private_names(path.read_text(encoding="utf-8"))):
            places_of_name.setdefault(name, []).append(path.relative_to(PACKAGE).as_posix())
    assert places_of_name == PLACES


def test_private_imports_and_attributes_are_noticed():
    source = "from torch._C import Graph; import torch._dynamo; layer._modules; torch.__version__"
    assert set(private_names(source)) == {"torch._C.Graph", "torch._dynamo", "Module._modules"}
