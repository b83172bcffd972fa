"""For the U55, the partitioner takes an `argmax` of a batch, which Vela refuses."""

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        return x.argmax(-1).int()


model = Model().eval().requires_grad_(False)
inputs = (torch.arange(48, dtype=torch.int8).reshape(2, 2, 3, 4),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

partitioner = EthosUPartitioner(EthosUCompileSpec("ethos-u55-128"))
to_edge_transform_and_lower(exported, partitioner=[partitioner])
print("ExecuTorch: lowered it")
