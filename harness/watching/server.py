"""The fork server: it loads what runs turn out to use, and forks for each run.

It never runs a test, and never imports a file of the project's unless the toolchain does.
"""

import atexit
import contextlib
import logging
import os
import signal
import sys
import time
import warnings
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING, NoReturn

from harness.core.isolation import die_with_parent
from harness.watching.journal import JournalWriter
from harness.watching.messages import Ending, Request

if TYPE_CHECKING:
    from harness.watching.preloaded import Preloaded

# How often the server looks at a run that is under way, and at one that has sent its ending.
_POLL_SECONDS, _EXIT_POLL_SECONDS = 0.25, 0.02


class _Server:
    def __init__(self, channel: Connection, journal: JournalWriter, loaded: "Preloaded") -> None:
        self._channel = channel
        self._journal = journal
        self._loaded = loaded
        self._run: int | None = None
        self._was_interrupted = False
        self._exit_status = 1
        # Registered before the toolchain's and the tests' handlers, so it runs after them.
        atexit.register(self._exit)
        signal.signal(signal.SIGINT, self._on_interrupt)
        signal.signal(signal.SIGTERM, self._on_terminate)

    def serve(self) -> None:
        """Answer requests, until a package fails to load and leaves this process in doubt."""
        while True:
            request: Request = self._channel.recv()
            if not self._loaded.is_current():
                self._channel.send(Ending(is_stale=True))
                continue
            if not self._loaded.load(request.wanted):
                return
            ours, theirs = Pipe(duplex=False)
            with warnings.catch_warnings():
                # Python warns of forking beside threads; the child touches none of their state.
                warnings.simplefilter("ignore", DeprecationWarning)
                pid = os.fork()
            if pid == 0:
                self._become_run(request, theirs)
            self._run, is_sound = pid, True
            while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
                # Loading beside the run makes the very next save quick.
                is_sound = is_sound and self._loaded.load(request.wanted)
                if ours.poll(_POLL_SECONDS):
                    time.sleep(_EXIT_POLL_SECONDS)
            self._run = None
            with ours, theirs:
                ending = Ending(*ours.recv()) if ours.poll() else Ending()
            self._channel.send(ending._replace(status=os.waitstatus_to_exitcode(ended[1])))
            if not is_sound:
                self._channel.recv()
                self._channel.send(Ending(is_stale=True))
                return

    def _become_run(self, request: Request, answer: Connection) -> NoReturn:
        from harness.watching.run import run_pytest

        die_with_parent()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._channel.close()
        self._journal.switch_to(request.journal)
        with contextlib.suppress(KeyboardInterrupt):
            self._exit_status = run_pytest(request, self._loaded, answer)
        sys.exit()

    def _on_interrupt(self, *_: object) -> None:
        # Ctrl-C reaches the run and the watch too.
        self._was_interrupted = True

    def _on_terminate(self, *_: object) -> NoReturn:
        if self._run is not None:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                # A second interrupt would cut pytest's teardown short.
                if not self._was_interrupted:
                    os.kill(self._run, signal.SIGINT)
                os.waitpid(self._run, 0)
        os._exit(0)

    def _exit(self) -> NoReturn:
        """Skip the interpreter's last step, which takes a second to free torch's objects."""
        logging.shutdown()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(self._exit_status)


def main() -> None:
    """Serve the watch, whose arguments are its channel's descriptor and this process's journal."""
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel, journal = Connection(int(sys.argv[1])), JournalWriter(sys.argv[2])
    os.set_inheritable(channel.fileno(), False)
    journal.add_files(
        file for module in list(sys.modules.values()) if (file := vars(module).get("__file__"))
    )
    # Imported only now, so that the journal has them even if they fail.
    import harness.watching.run  # noqa: F401
    from harness.watching.preloaded import Preloaded

    with contextlib.suppress(EOFError, ConnectionError):
        _Server(channel, journal, Preloaded(journal)).serve()


if __name__ == "__main__":
    main()
