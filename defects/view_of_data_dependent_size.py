"""Memory planning fails on a view of a result whose size depends on the data."""

import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        chosen = x.masked_select(x > 0)
        return chosen, chosen.unsqueeze(0)


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(-3.0, 4.0),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

config = EdgeCompileConfig(_check_ir_validity=False)
edge = to_edge_transform_and_lower(exported, compile_config=config)
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
