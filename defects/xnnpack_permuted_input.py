"""Reproduces a defect of ExecuTorch.

An input that is neither contiguous nor channels-last is taken, and then read as if it were
contiguous.
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.max_pool2d(x, (1, 2))


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(16.0).reshape(1, 1, 4, 4).transpose(2, 3),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
