"""Reproduces a defect of ExecuTorch.

Within nested branches or a `scan`, an operator that the partitioner keeps whole is neither
delegated nor decomposed.
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch._higher_order_ops.scan import scan
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, total, rows):
        def step(total, row):
            return total + torch.nn.functional.elu(row), total.clone()

        return tuple(scan(step, total, rows))


model = Model().eval().requires_grad_(False)
inputs = (
    torch.zeros(2),
    -torch.arange(4.0).reshape(2, 2),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
