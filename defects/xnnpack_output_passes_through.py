"""Reproduces a defect of ExecuTorch.

A delegate that would only pass a value through, as when a result is copied into an input, does not
lower.
"""

import copy

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        result = x.relu()
        x.copy_(result.clone())
        return result


model = Model().eval().requires_grad_(False)
inputs = (torch.tensor([-1.0, 2.0]),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(copy.deepcopy(model)(*copy.deepcopy(inputs)))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
