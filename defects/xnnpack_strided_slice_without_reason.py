"""XNNPACK's partitioner leaves a slice with a step on the CPU, and logs no reason.

`SliceCopyConfig.check_constraints` calls `why` for each of its other refusals.
"""

import io
import logging
import sys

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower


class EveryOther(torch.nn.Module):
    """Takes every other element."""

    def forward(self, x):
        """Return a slice with a step of 2."""
        return x[::2]


x = torch.arange(6.0)
print("PyTorch:   ", EveryOther()(x))
log = io.StringIO()
logger = logging.getLogger("executorch.backends.xnnpack.partition.config.generic_node_configs")
logger.addHandler(logging.StreamHandler(log))
logger.setLevel(logging.DEBUG)
exported = torch.export.export(EveryOther(), (x,))
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
is_delegated = "executorch_call_delegate" in str(edge.exported_program().graph)
place = "in a delegate" if is_delegated else "on the CPU"
print(f"ExecuTorch: the slice is {place}, and the partitioner logged {log.getvalue()!r}")
sys.exit(not is_delegated and not log.getvalue())
