"""Asks a partitioner what it took, and why it left the rest, by listening to its loggers."""

import contextlib
import logging
from collections import defaultdict
from dataclasses import dataclass, field

import torch

from harness.core.isolation import Worker
from harness.core.verdicts import Failure
from harness.finding.attempts import TargetSetup
from harness.graphs.fx import operator_name, operators
from harness.testing.tester import Tester


@dataclass
class PartitionReport:
    """The operators that a partitioner took, and its reasons for declining others."""

    # Empty if it could not be found out.
    delegated: list[str] = field(default_factory=list)
    # By operator.
    reasons: dict[str, list[str]] = field(default_factory=dict)


def examine_partition(tester: Tester, setup: TargetSetup) -> PartitionReport:
    """Partition the tester's model again in a child process, and return what its logs say.

    The report is empty if that fails.
    """
    with contextlib.closing(Worker("The partitioner", tester)) as worker:
        try:
            return worker.call(_examine, 4 * setup.settings.deadline)
        except Failure:
            return PartitionReport()


def _examine(tester: Tester) -> PartitionReport:
    # OpenMP's threads do not survive a fork, and a second one would wait for them for ever.
    torch.set_num_threads(1)
    listener = _Listener()
    for name in list(logging.root.manager.loggerDict):
        if ".partition" in name:
            logger = logging.getLogger(name)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(listener)
    module = tester.artifact("partition").exported_program().graph_module
    delegated = [
        name
        for child in module.modules()
        if hasattr(child, "original_module")
        for name in operators(child.original_module.graph_module)
    ]
    return PartitionReport(delegated, {name: list(said) for name, said in listener.reasons.items()})


class _Listener(logging.Handler):
    """Collects reasons from ExecuTorch's WhyNoPartition, and its WhyNoPartitionReporter's table."""

    def __init__(self) -> None:
        super().__init__()
        self.reasons: dict[str, dict[str, None]] = defaultdict(dict)

    def emit(self, record: logging.LogRecord) -> None:
        node, reason = getattr(record.msg, "node", None), getattr(record.msg, "reason", None)
        if node is not None and reason:
            self.reasons[operator_name(node.target)][" ".join(reason.split())] = None
            return
        for name, reason in rejections(record.getMessage()):
            self.reasons[name][reason] = None


def rejections(table: str) -> list[tuple[str, str]]:
    """List each operator and reason in a table of node, operator, function and reason."""
    rows: list[list[list[str]]] = [[]]
    for line in table.partition("╞")[2].splitlines():
        if line.startswith("├"):
            rows.append([])
        elif len(cells := line.split("│")[1:-1]) == 4:
            rows[-1].append([cell.strip() for cell in cells])
    return [
        ("".join(cells[1] for cells in row), " ".join(cells[3] for cells in row if cells[3]))
        for row in rows
        if row
    ]
