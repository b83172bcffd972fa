"""Tells the controlling process what was collected, which under xdist only the workers know.

It then has all that it needs to give a result to a case whose worker dies without a word.
"""

from collections import deque
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from harness.plugin.options import Run
from harness.plugin.recorder import item_identity
from harness.plugin.remote import is_remote_worker
from harness.plugin.selection import suite_case

if TYPE_CHECKING:
    from harness.plugin.content import ProjectFiles

_CHANNEL = "etconform_channel"


class WorkerChannel:
    """Sends messages from the process that runs the tests, and holds them in the controlling one.

    A message is a dict with any of these keys:

    - `cases`: the suite, case and target of each selected test that `harness.suite` made.
    - `content`: digests of what the tests use.
    - `declared`: the operators that some targets declare, as JSON.
    - `write_errors`: why a result's files could not be saved.
    """

    def __init__(self, config: pytest.Config, run: Run) -> None:
        self.inbox: deque[dict[str, Any]] = deque()
        self._run = run
        self._files: ProjectFiles | None = None
        self._declarations_sent = 0
        # Taken out, since other plugins expect plain data there.
        channel = getattr(config, "workerinput", {}).pop(_CHANNEL, None)
        self._send = self.inbox.append if channel is None else channel.send

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Open a channel from a new worker to the inbox."""
        channel = node.workerinput[_CHANNEL] = node.gateway.newchannel()
        channel.setcallback(self.inbox.append)

    # Before xdist announces the collection, upon which the controller reads its inbox.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Send the selected cases, and the digests of their files."""
        config = session.config
        cases = {
            item.nodeid: (item_identity(item).suite, *case)
            for item in session.items
            if (case := suite_case(item))
        }
        content = {}
        if self._run.report is not None and not config.getoption("collectonly"):
            from harness.plugin.content import ProjectFiles, package_digests

            self._files = ProjectFiles(config.rootpath)
            content = self._files.after_collection(item.path for item in session.items)
            if is_remote_worker(config):
                content |= package_digests()
        self._send({"cases": cases, "content": content})

    # Before the teardown's report, which ends the test in the controller.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        """Send the digests of what the test imported, new declarations and any failure to write."""
        try:
            yield
        finally:
            content = self._files.after_test() if self._files else {}
            if content or self._run.write_errors:
                self._send({"content": content, "write_errors": list(self._run.write_errors)})
            if len(self._run.declared) > self._declarations_sent:
                self._declarations_sent = len(self._run.declared)
                self._send({"content": {}, "declared": dict(self._run.declared)})
