"""A tensor keeps a layout that its kernel does not take, so the program lowers and then fails.

Most kernels refuse a permuted tensor in the same way, and several a channels-last one.
"""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm2d(2)

    def forward(self, x):
        return self.norm(x)


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
