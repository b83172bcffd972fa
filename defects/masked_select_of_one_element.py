"""Reproduces a defect of ExecuTorch.

A `masked_select` of at most one element gets no upper bound, so its memory cannot be planned.
"""

import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x, y):
        return x.masked_select(x > 0), y.masked_select(y > 0)


model = Model().eval().requires_grad_(False)
inputs = (
    torch.ones(1),
    torch.ones(1),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

config = EdgeCompileConfig(_check_ir_validity=False)
edge = to_edge_transform_and_lower(exported, compile_config=config)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
