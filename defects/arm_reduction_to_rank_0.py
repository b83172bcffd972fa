"""A reduction to rank 0 does not lower for TOSA, unless ExecuTorch's validator is turned off.

Arm's passes give the result the shape `CONST_SHAPE(())`. That returns an empty list, and
`EdgeOpArgValidator.call_function` asks it for a first element.
"""

import sys

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge_transform_and_lower


class Mean(torch.nn.Module):
    """Averages all elements."""

    def forward(self, x):
        """Return a tensor of rank 0."""
        return x.mean()


x = torch.arange(6.0).reshape(2, 3)
print("PyTorch:   ", Mean()(x))
partitioner = TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))
try:
    to_edge_transform_and_lower(torch.export.export(Mean(), (x,)), partitioner=[partitioner])
except Exception as error:
    print("ExecuTorch:", type(error).__name__, str(error).strip().splitlines()[0])
    sys.exit(1)
print("ExecuTorch: lowered it")
