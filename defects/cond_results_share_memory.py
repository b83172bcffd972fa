"""Reproduces a defect of ExecuTorch.

The branches of different `cond`s share memory, so a second `cond` overwrites the result of the
first. A branch's result is moved by reference, and stays in memory that is planned for every
branch.
"""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x, y, switch):
        first = torch.cond(switch > 0, lambda: x + y, lambda: x - y, ())
        return first, torch.cond(switch > 0, lambda: x * y, lambda: x * x, ())


model = Model().eval().requires_grad_(False)
inputs = (
    torch.tensor([1.0, 2.0]),
    torch.tensor([10.0, 20.0]),
    torch.ones(1),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
