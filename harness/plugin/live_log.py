"""Under `pytest -v`, prints what the rig is doing as it happens."""

import logging
import os

import pytest

from harness.core.verbose import show_log


class LiveLog(logging.Handler):
    """Writes etconform's log to the real stderr, past pytest's capture.

    An xdist worker shares the controller's stderr, so its lines arrive at once, even from a test
    that then hangs. pytest's own `log_cli` shows nothing from a worker.
    """

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        worker = getattr(config, "workerinput", {}).get("workerid")
        self._prefix = f"[{worker}] " if worker else ""
        self._line_is_open = False
        # pytest captures nothing while it configures its plugins.
        self._stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        config.add_cleanup(self._stderr.close)
        # pytest's handlers, on the root logger, still have to get the warnings.
        self.stop = show_log(self, propagate=True).close
        config.add_cleanup(self.stop)

    def pytest_runtest_logstart(self) -> None:
        """Note that pytest has printed a test's name, and has not ended the line."""
        self._line_is_open = self._stderr.isatty()

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record` on a line of its own. A failure to print must not fail the test."""
        start = "\n" if self._line_is_open else ""
        self._line_is_open = False
        try:
            self._stderr.write(f"{start}{self._prefix}{self.format(record)}\n")
        except Exception:
            self.handleError(record)
