"""XNNPACK's partitioner takes a PReLU of any rank, and its passes refuse all but rank 4."""

import sys

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

module, x = torch.nn.PReLU().eval(), torch.tensor([[-2.0, 3.0]])
expected = module(x).detach()
print("PyTorch:   ", expected)
try:
    exported = torch.export.export(module, (x,))
    edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    (found,) = program.load_method("forward").execute([x])
except Exception as error:
    print("ExecuTorch:", error, error.__cause__)
    sys.exit(1)
print("ExecuTorch:", found)
sys.exit(not torch.equal(found, expected))
