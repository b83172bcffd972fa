"""Counts the operators within a delegate, under the back end's own names for them."""

import contextlib
from collections import Counter

from fvp.ethosu import EmulatorError
from fvp.ethosu.blob import Blob
from fvp.ethosu.operations import Convolution, Elementwise, Pool, Resize
from fvp.ethosu.stream.program import decode_program
from harness.programs.delegates import ETHOS_U, XNNPACK
from harness.programs.flatbuffer import FormatError
from harness.programs.program import Delegate
from harness.programs.xnnpack import node_names


def operators_within(delegate: Delegate) -> Counter[str]:
    """Count XNNPACK's nodes or an Ethos-U's operations. Any other or damaged blob has none."""
    with contextlib.suppress(FormatError, EmulatorError):
        if delegate.backend == XNNPACK:
            return Counter(node_names(delegate))
        if delegate.backend == ETHOS_U:
            return _npu_operations(delegate)
    return Counter()


def _npu_operations(delegate: Delegate) -> Counter[str]:
    counts = Counter[str]()
    for step in decode_program(Blob(bytes(delegate.blob)).block("cmd_data")).steps:
        if isinstance(step.operation, Pool | Elementwise | Resize):
            counts[f"{step.opcode.name} {step.operation.mode.name}".lower()] += 1
        elif isinstance(step.operation, Convolution):
            counts[step.opcode.name.lower()] += 1
    return counts
