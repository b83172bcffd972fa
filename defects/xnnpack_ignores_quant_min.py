"""Reproduces a defect of ExecuTorch.

A quantized result is clamped to the range of int8, and not to the narrower one that the graph
gives.
"""

import torch
import torch.ao.quantization.fx._decomposed
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(
            torch.full((1, 1), 100, dtype=torch.int8), requires_grad=False
        )

    def forward(self, x):
        steps = torch.ops.quantized_decomposed
        grid = (1.0, 0, -127, 127, torch.int8)

        def rounded(values):
            return steps.dequantize_per_tensor(steps.quantize_per_tensor(values, *grid), *grid)

        return rounded(rounded(x) @ steps.dequantize_per_tensor(self.weight, *grid))


model = Model().eval().requires_grad_(False)
inputs = (torch.tensor([[-5.0]]),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
