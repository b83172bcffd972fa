"""The watch's own process: it starts runs, replaces a stale fork server, and cleans up."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import NoReturn

import psutil

from harness.core.installed import in_site_packages
from harness.core.isolation import adopt_orphans, died
from harness.watching.inputs import SOURCES, Inputs
from harness.watching.journal import Journal
from harness.watching.messages import Ending, Request

# How long a process gets to tidy up after each of the signals that end the watch.
_GRACE_SECONDS = 5


class ForkServer:
    """A handle on the process from which runs are forked.

    Args:
        journal: Where the server records the files that it loads.
    """

    def __init__(self, journal: Path) -> None:
        self.journal = Journal(str(journal))
        self._started_ns = time.time_ns()
        self._channel, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "harness.watching.server"]
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), journal], pass_fds=[theirs.fileno()]
            )

    def run(self, request: Request) -> Ending | None:
        """Run pytest, and return how that ended. Return None if the server itself ended."""
        try:
            self._channel.send(request)
            ending: Ending = self._channel.recv()
        except (EOFError, ConnectionError):
            return None
        return ending

    def is_stale(self, inputs: Inputs) -> bool:
        """Say whether the server has ended, or has loaded a file that has changed since it began.

        The lowering cache is off in a process that is older than a file of the toolchain, so even
        a change from before the file was loaded counts.
        """
        return self._process.poll() is not None or any(
            inputs.stamps[path] != stamp or stamp[2] >= self._started_ns
            for path, stamp in self.journal.read.items()
            if path in inputs.stamps
        )

    def close(self) -> None:
        """End the server, which first interrupts its run if there is one."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        self._process.kill()
        self._process.wait()
        self._channel.close()


class Watch:
    """Runs pytest with `arguments` after each save. It keeps its own files in `folder`."""

    def __init__(self, arguments: list[str], folder: Path) -> None:
        self._arguments = arguments
        self._folder = folder
        named = (word.partition("::")[0].rpartition("=")[2] for word in arguments)
        self._inputs = Inputs([word for word in named if word.endswith(SOURCES)], str(folder))
        self._server = ForkServer(folder / "server")

    def run_for_ever(self) -> NoReturn:
        """Run, wait for a save, and repeat, until an exception such as KeyboardInterrupt."""
        try:
            while True:
                changed = self._run()
                if changed:
                    changed |= self._inputs.look()
                else:
                    _say("Waiting for a change. Ctrl-C ends the watch.")
                    changed = self._inputs.wait()
                others = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
                _say(f"{_shown(min(changed))}{others} changed.")
                # A package that has been installed or removed may change what the others import.
                if any(map(in_site_packages, changed)) or self._server.is_stale(self._inputs):
                    self._restart()
        finally:
            self._server.close()

    def _run(self) -> set[str]:
        """Run pytest once, and return the inputs that were saved meanwhile."""
        started_ns, journal = time.time_ns(), Journal(str(self._folder / "run"))
        wanted = self._folder / "wanted"
        request = Request(self._arguments, journal.path, str(wanted))
        ending = self._server.run(request)
        if ending is not None and ending.is_stale:
            self._restart()
            ending = self._server.run(request)
        if ending is None:
            # What did not load may be something that the tests no longer use.
            wanted.unlink(missing_ok=True)
        if ending is None or ending.is_stale or ending.needs_fresh_process:
            reason = ending and ending.needs_fresh_process
            _say(f"{reason or 'The packages did not load in advance'}. Running in a new process.")
            with contextlib.closing(ForkServer(self._folder / "fresh")) as fresh:
                ending = fresh.run(request._replace(wanted=None))
        if ending is not None and not ending.has_finished:
            _say(f"{died('pytest', ending.status, '')}.")
        _reap_orphans()
        return self._inputs.add_run(journal, self._server.journal, started_ns)

    def _restart(self) -> None:
        _say("Starting afresh.")
        self._server.close()
        self._server = ForkServer(self._folder / "server")


def watch(arguments: list[str]) -> NoReturn:
    """Run pytest with `arguments` after each save, until a signal. No process is left behind."""
    adopt_orphans()
    ended_by: int = signal.SIGINT

    def interrupt(number: int, _: object) -> NoReturn:
        nonlocal ended_by
        ended_by = number
        # watchfiles turns any exception into this one.
        raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, interrupt)
    with tempfile.TemporaryDirectory(prefix="etconform-watch-") as folder, _terminal_restored():
        try:
            Watch(arguments, Path(folder)).run_for_ever()
        except KeyboardInterrupt:
            sys.exit(128 + ended_by)
        finally:
            _end_descendants()


@contextlib.contextmanager
def _terminal_restored() -> Iterator[None]:
    """Undo the terminal settings of a debugger that was killed at its prompt."""
    settings = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            if settings and settings != termios.tcgetattr(0):
                termios.tcsetattr(0, termios.TCSANOW, settings)


def _reap_orphans() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _end_descendants() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # The first signal lets a board's keeper finish tidying up.
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        psutil.wait_procs(descendants, _GRACE_SECONDS)


def _shown(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")


def _say(text: str) -> None:
    print(f"etconform watch: {text}", flush=True)
