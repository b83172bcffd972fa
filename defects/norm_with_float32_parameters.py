"""A norm of 16-bit floats with float32 parameters is refused, by `to_edge` or by its kernel."""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.GroupNorm(1, 2)

    def forward(self, x):
        return self.norm(x)


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(6.0).reshape(1, 2, 3).half(),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
