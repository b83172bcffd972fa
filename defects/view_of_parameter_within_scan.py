"""Within a `scan`, a view of a parameter, such as the one that PReLU takes, holds other values."""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch._higher_order_ops.scan import scan
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([0.5, 0.25]), requires_grad=False)

    def forward(self, total, rows):
        def step(total, row):
            return total + row * self.weight.view(2, 1), total.clone()

        return tuple(scan(step, total, rows))


model = Model().eval().requires_grad_(False)
inputs = (
    torch.ones(1, 2, 2),
    -torch.arange(8.0).reshape(2, 1, 2, 2),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
