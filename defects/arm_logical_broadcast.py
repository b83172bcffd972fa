"""The operands of a logical operator are not brought to one rank."""

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.logical_and(x, y)


model = Model().eval().requires_grad_(False)
inputs = (
    torch.ones(2, 3, dtype=torch.bool),
    torch.tensor([True, False, True]),
)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

partitioner = EthosUPartitioner(EthosUCompileSpec("ethos-u85-128"))
to_edge_transform_and_lower(exported, partitioner=[partitioner])
print("ExecuTorch: lowered it")
