"""Hears why a partitioner leaves an operator on the CPU, from what it logs as it works."""

import contextlib
import inspect
import logging
from collections.abc import Iterator

from torch.fx import Node

from harness.graphs.fx import operator_name, source_call
from harness.interfaces.backend import Rejection


class RejectionListener:
    """Collects the reasons that the loggers under `package` are given, in `rejections`."""

    def __init__(self, package: str) -> None:
        self._package = package
        self.rejections: list[Rejection] = []

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Listen until the block ends. What the loggers print stays the same."""
        names = [name for name in logging.root.manager.loggerDict if name.startswith(self._package)]
        with contextlib.ExitStack() as stack:
            # Children first, while they still inherit the levels that the user set.
            for name in sorted(names, reverse=True):
                stack.enter_context(self._listening_to(logging.getLogger(name)))
            yield

    @contextlib.contextmanager
    def _listening_to(self, logger: logging.Logger) -> Iterator[None]:
        own_level, printed_from = logger.level, logger.getEffectiveLevel()

        def hear(record: logging.LogRecord) -> bool:
            self.rejections += [
                Rejection(operator_name(node.target), source_call(node), " ".join(reason.split()))
                for node, reason in _rejected_nodes(record).items()
                if node.op == "call_function"
            ]
            return record.levelno >= printed_from

        logger.addFilter(hear)
        logger.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            logger.setLevel(own_level)
            logger.removeFilter(hear)


def _rejected_nodes(record: logging.LogRecord) -> dict[Node, str]:
    """Return the reasons behind a record, from either of ExecuTorch's two ways to report them."""
    # A WhyNoPartition logs itself.
    if isinstance(node := getattr(record.msg, "node", None), Node):
        return {node: str(getattr(record.msg, "reason", ""))}
    # A WhyNoPartitionReporter is logged as a table, which breaks words and names no module. So
    # read the reporter itself, in the function that is logging.
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename != record.pathname:
        frame = frame.f_back
    reporter = frame.f_locals.get("reporter") if frame else None
    return dict(getattr(reporter, "_rejected_nodes", {}))
