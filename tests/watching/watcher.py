"""Drives a real `etconform watch` in a project that a test has made."""

import os
import queue
import re
import signal
import subprocess
import textwrap
import threading

import psutil

from tests.support import BIN

CLOSING_LINE = re.compile(r"(?m)^=* ?(\d+ \w+.*|no tests ran) in [\d.]+s")
WAITING = "Waiting for a change"


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))


class Watcher:
    def __init__(self, folder, *arguments, **environment):
        left_out = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
        inherited = {key: text for key, text in os.environ.items() if not key.startswith(left_out)}
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self.process = subprocess.Popen(
            [BIN / "etconform", "watch", *arguments],
            cwd=folder,
            env=inherited | plugins | {key: str(text) for key, text in environment.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell starts its background jobs with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.output = ""
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)
        self.process.stdin.close()

    def until(self, text):
        """Read up to the next line that holds `text`, and keep what was read in `output`."""
        self.output = ""
        while text not in self.output:
            line = self._lines.get(timeout=1800)
            assert line is not None, f"The watch ended:\n{self.output}"
            self.output += line
        print(self.output)
        assert "pytest exited" not in self.output
        return self.output

    def verdicts(self):
        """Return the closing line of each run until the watch next waits, without its time."""
        return CLOSING_LINE.findall(self.until(WAITING))

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._lines.put(line)
        self._lines.put(None)
