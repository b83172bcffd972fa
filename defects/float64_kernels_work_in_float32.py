"""Group norm and the adaptive average pool of float64 have only float32's digits."""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.adaptive_avg_pool2d(x, 2), torch.group_norm(x, 1)


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(9, dtype=torch.float64).reshape(1, 1, 3, 3) / 7,)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)
