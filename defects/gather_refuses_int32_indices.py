"""`gather` lowers with int32 indices, and its kernel refuses them."""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x, at):
        return x.gather(0, at)


model = Model().eval().requires_grad_(False)
inputs = (
    torch.arange(4.0),
    torch.tensor([3, 1], dtype=torch.int32),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

edge = to_edge_transform_and_lower(exported)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
