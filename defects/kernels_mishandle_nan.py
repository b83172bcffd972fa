"""Reproduces a defect of ExecuTorch.

A max pool drops a NaN, `sign` keeps it, and `bucketize` puts it in the first bucket. PyTorch does
the opposite of each.
"""

import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        boundaries = torch.tensor([0.0, 2.0])
        return torch.max_pool2d(x, 2), x.sign(), torch.bucketize(x, boundaries)


model = Model().eval().requires_grad_(False)
inputs = (torch.tensor([[[1.0, float("nan")], [3.0, 4.0]]]),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

config = EdgeCompileConfig(_check_ir_validity=False)
edge = to_edge_transform_and_lower(exported, compile_config=config)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected, equal_nan=True)
