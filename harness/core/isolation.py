"""Runs code that may abort or hang in a forked child, so that it costs one case at most."""

import contextlib
import ctypes
import faulthandler
import logging
import os
import pickle
import signal
import sys
import tempfile
import traceback
import warnings
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import IO, Any, Generic, NoReturn, TypeVar

from harness.core.errors import OUT_OF_MEMORY, UsageError
from harness.core.large_data import pickled, unpickled
from harness.core.logs import TooMuchOutputError, read_log, wait_for_child
from harness.core.verdicts import Failure, Verdict

State = TypeVar("State")
Answer = TypeVar("Answer")

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MAX_QUOTED_LINE = 1000


class Worker(Generic[State]):
    """A forked child process that holds some state and applies functions to it.

    The child inherits `state`, so only the functions and their answers need to pickle. It leads a
    process group that is killed when the worker is closed or collected, or overruns a deadline.

    Args:
        name: What messages call the child.
        state: The argument of every function that `call` sends.
        keeps_files: Whether the child keeps the parent's locks, pipes and sockets open. A worker
            that outlives a case must not.
    """

    def __init__(self, name: str, state: State, *, keeps_files: bool = True) -> None:
        self._name = name
        self._log_start = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the worker
        self._pipe, child_pipe = Pipe()
        parent = os.getpid()
        with warnings.catch_warnings():
            # Python warns of forking beside threads; the child touches none of their state.
            warnings.simplefilter("ignore", DeprecationWarning)
            self._pid = os.fork()
        if self._pid == 0:
            _serve(state, child_pipe, self._log, parent, keeps_files)
        child_pipe.close()
        # Both sides set the group, so that it exists whichever of them runs first.
        with contextlib.suppress(OSError):
            os.setpgid(self._pid, self._pid)
        self._stop = weakref.finalize(self, _reap, self._pid, parent, self._pipe, self._log)

    @property
    def log(self) -> str:
        """What the child has printed; of a long log, the head and the tail."""
        return "" if self._log.closed else read_log(self._log, self._log_start)

    def forget_log(self) -> None:
        """Leave what the child has printed so far out of `log`."""
        self._log_start = os.fstat(self._log.fileno()).st_size

    @property
    def alive(self) -> bool:
        """Whether the child is still running, and so can take a call."""
        # An idle child says nothing, so a readable pipe is a closed one.
        return self._stop.alive and not self._pipe.poll()

    def call(self, action: Callable[[State], Answer], deadline: float) -> Answer:
        """Return what `action`, which must pickle, makes of the state within `deadline` seconds.

        Raises:
            Failure: The action raised one, or the child died, hung or printed without end.
            UsageError, MemoryError: The action raised one.
        """
        try:
            self._pipe.send(action)
            self._wait(deadline)
            with open(self._pipe.fileno(), "rb", closefd=False) as stream:
                error, answer = unpickled(stream)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            log = self.log
            raise Failure(Verdict.CRASH, died(self._name, self._stop(), log), log) from None
        except BaseException:
            self.close()
            raise
        if isinstance(error, Failure):
            error.log = self.log + error.log
        if error is not None:
            raise error
        result: Answer = answer
        return result

    def close(self) -> None:
        """Kill the child and its process group, and reap it. A second call does nothing."""
        self._stop()

    def _wait(self, deadline: float) -> None:
        try:
            wait_for_child(self._pipe.poll, deadline, self._log, self._log_start)
        except TimeoutError:
            raise Failure(Verdict.TIMEOUT, overran(self._name, deadline), self.log) from None
        except TooMuchOutputError as error:
            raise Failure(Verdict.TIMEOUT, error.describe(self._name), self.log) from None


def overran(name: str, deadline: float) -> str:
    """Return the message for a child called `name` that overran `deadline` seconds."""
    return (
        f"{name} did not finish within {deadline:g} s. If it is slow and not stuck, "
        "allow more with --deadline or ETCONFORM_DEADLINE"
    )


def died(name: str, status: int | None, log: str) -> str:
    """Describe the exit `status` of the child `name`, with the end of its `log`.

    A negative status is a signal.
    """
    if status is not None and status < 0:
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        how = f"exited with status {status}"
    last_lines = log.partition("Fatal Python error")[0].strip().splitlines()[-3:]
    return "\n".join([f"{name} {how}", *(line[-_MAX_QUOTED_LINE:] for line in last_lines)])


def die_with_parent() -> None:
    """On Linux, have this process killed when its parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """On Linux, make this process the parent of each descendant whose own parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _reap(pid: int, owner: int, pipe: Connection, log: IO[bytes]) -> int | None:
    if os.getpid() != owner:
        return None
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    pipe.close()
    log.close()
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:
        return None


def _serve(
    state: object, pipe: Connection, log: IO[bytes], parent: int, keeps_files: bool
) -> NoReturn:
    try:
        _detach(log, parent)
        if not keeps_files:
            _release_inherited_files(keep=pipe.fileno())
        while True:
            _answer(pipe, _attempt(pipe.recv(), state))
    except BaseException:
        traceback.print_exc()
    finally:
        # Never unwind into the parent's frames, nor run its exit handlers.
        os._exit(1)


def _answer(pipe: Connection, answer: object) -> None:
    # As a stream, since `send` and `recv` would each hold one more copy of a large program.
    with open(pipe.fileno(), "wb", closefd=False) as stream:
        stream.writelines(pickled(answer, ForkingPickler))


def _attempt(action: Callable[[Any], object], state: object) -> tuple[Exception | None, object]:
    try:
        return None, action(state)
    except (Failure, UsageError) as error:
        return error, None
    except MemoryError:
        return MemoryError(OUT_OF_MEMORY), None
    except Exception as error:
        message = f"etconform failed with {type(error).__name__}: {error}"
        return Failure(Verdict.INFRA_ERROR, message, traceback.format_exc()), None


def _release_inherited_files(keep: int) -> None:
    # Replaced and not closed, or an inherited object could later close a number that was reused.
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
        if number > 2 and number not in (keep, nothing):
            os.dup2(nothing, number, inheritable=False)


def _detach(log: IO[bytes], parent: int) -> None:
    """Cut the child off from the terminal, and tie its life to the parent's."""
    os.setpgid(0, 0)
    die_with_parent()
    if os.getppid() != parent:
        os._exit(1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    stream = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.stdout = sys.stderr = stream
    faulthandler.enable(stream)
    logging.root.handlers = [logging.StreamHandler(stream)]
    # The caller's filters, `-W error` above all, must not decide a verdict.
    warnings.simplefilter("default")
    warnings.showwarning = lambda message, category, *_: print(f"{category.__name__}: {message}")
