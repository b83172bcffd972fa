"""Reproduces a defect of ExecuTorch.

Group norm takes its variance from a sum of squares, which loses its digits or gives NaN where the
mean is far from zero.
"""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.group_norm(x, 1)


model = Model().eval().requires_grad_(False)
inputs = (torch.linspace(999, 1001, 4099).reshape(1, 1, -1),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected, rtol=0, atol=0.01)
