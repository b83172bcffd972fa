"""`pdist` and the antialiased bilinear resize fail when a dynamic size changes."""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.pdist(x)


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(12.0).reshape(4, 3),)
exported = torch.export.export(
    model, inputs, dynamic_shapes=[{0: torch.export.Dim("rows", min=3, max=4)}]
)
inputs = (inputs[0][:3],)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
