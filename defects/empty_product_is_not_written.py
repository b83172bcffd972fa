"""Reproduces a defect of ExecuTorch.

A matrix product over an axis of size 0 leaves its output unwritten, where PyTorch gives zeros. The
sum only leaves other values in the memory that the product gets.
"""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x, left, right):
        return (x + 1).sum() + left @ right


model = Model().eval().requires_grad_(False)
inputs = (
    torch.ones(64),
    torch.ones(2, 0),
    torch.ones(0, 2),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
