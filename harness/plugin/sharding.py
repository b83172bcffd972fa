"""Leaves out the tests that belong to another shard, or that ended before `--resume`."""

import hashlib
from typing import Any

import pytest

from harness.plugin.options import Run

FINISHED_EARLIER = pytest.StashKey[list[str]]()
# Keys of what xdist carries to its workers, and back.
_FINISHED, _LEFT_OUT = "etconform_finished", "etconform_left_out"


def shard_of(test: str, count: int) -> int:
    """Return a test's shard, from 1 to `count`. It depends on the id alone, not on other tests."""
    digest = hashlib.sha256(test.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "big") % count + 1


class Sharding:
    """Narrows the collected tests to those that this run still has to do."""

    def __init__(self, run: Run) -> None:
        self._shard = run.shard
        self._left_out = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell a new worker which tests ended before `--resume`."""
        node.workerinput[_FINISHED] = node.config.stash.get(FINISHED_EARLIER, [])

    # After -k, so that a selection which matches nothing is still reported as such.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        """Deselect the tests that have ended, and those of other shards."""
        sent = getattr(config, "workerinput", {}).get(_FINISHED, ())
        finished = set(config.stash.get(FINISHED_EARLIER, sent))
        if not finished and self._shard is None:
            return
        index, count = self._shard or (1, 1)
        kept: list[pytest.Item] = []
        others: list[pytest.Item] = []
        for item in items:
            due = item.nodeid not in finished and shard_of(item.nodeid, count) == index
            (kept if due else others).append(item)
        items[:] = kept
        if others:
            config.hook.pytest_deselected(items=others)
            self._left_out = getattr(config, "workeroutput", {})[_LEFT_OUT] = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Learn from a worker whether it left any test out."""
        self._left_out |= getattr(node, "workeroutput", {}).get(_LEFT_OUT, False)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Exit 0 from a shard that happens to be empty, or a run with nothing left to do."""
        if self._left_out and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
