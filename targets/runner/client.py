"""Drives one runner process over its pipe."""

import contextlib
import io
import logging
import os
import re
import select
import signal
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from fvp.process import kill_group
from harness.core.isolation import died, overran
from harness.core.logs import TooMuchOutputError, read_log, wait_for_child
from harness.core.values import NO_DATA, Spec, Value, Values
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import JobCall
from harness.targets.runner.wire import Message, Reader, pack_load, pack_run, pack_values

logger = logging.getLogger(__name__)

_NAME = "The runner"
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class DelegateCall:
    """The runtime's request to execute a delegate whose back end is not linked into the runner."""

    # Tells apart the delegates of one scenario, which may hold equal blobs and different state.
    instance: int
    backend: str
    blob: bytes
    # The inputs, then the outputs. Only the blob knows where the inputs end.
    arguments: Values
    # The entries of the program and its data files whose keys the blob mentions.
    named_data: Mapping[str, bytes] = field(default_factory=dict)
    compile_specs: Mapping[str, bytes] = field(default_factory=dict)


# Returns the bytes of each output, or raises Failure.
DelegateHandler = Callable[[DelegateCall], Sequence[bytes]]


class Runner:
    """A process of the C++ runner, which loads and runs one program after another.

    Requests and answers travel over its pipes (see `wire`), and its standard error is the log.
    During a run it may send delegate calls, which a Python handler answers. Any Failure ends the
    process, since the program may have damaged it.
    """

    def __init__(self, binary: Path, *options: str) -> None:
        logger.info("Starting the runner %s", binary)
        self.binary = binary
        self.options = options
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the runner
        self._process = subprocess.Popen(
            [binary, "--serve", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin.fileno()
        self._answers = self._process.stdout.fileno()
        os.set_blocking(self._requests, False)
        self._reader = Reader(self._read)
        self._expiry = 0.0
        self._has_loaded = False
        self._owner = os.getpid()
        self._stop = weakref.finalize(self, _reap, self._process, self._owner, self._log)

    @property
    def usable(self) -> bool:
        """Return whether the runner is alive, and was started by this very process."""
        return self._owner == os.getpid() and self._stop.alive and self._process.poll() is None

    @property
    def log(self) -> str:
        """Return what the runtime has printed since the program was loaded."""
        return read_log(self._log)

    def load(
        self, program: bytes, deadline: float, data: Mapping[str, bytes] | None = None
    ) -> tuple[Spec, ...]:
        """Load `program` and its `data` files, named as in `Job.data`, within `deadline` seconds.

        Returns:
            The input specs of the default method, which is `forward` or else the first.

        Raises:
            Failure: The runtime refused the program or a data file.
        """
        if self._has_loaded:
            # The runner shares this position, so it too goes back to the start.
            self._log.seek(0)
            self._log.truncate()
        self._has_loaded = True
        inputs = self._exchange(pack_load(program, data or {}), _no_delegate, deadline)
        return tuple(value.spec for value in inputs)

    def run(
        self,
        inputs: Values,
        handler: DelegateHandler | None,
        deadline: float,
        call: JobCall | None = None,
    ) -> Values:
        """Call a method of the loaded program on `inputs`, and return its outputs.

        Args:
            inputs: The method's inputs.
            handler: Answers the delegate calls. Its time is not counted.
            deadline: The seconds allowed.
            call: The method, and whether it continues a scenario. Without it, the default method
                is loaded afresh.

        Raises:
            Failure: The call did not finish.
        """
        call = call or JobCall(method="")
        request = pack_run(call.method, call.continues, inputs)
        return self._exchange(request, handler or _no_delegate, deadline)

    def close(self) -> None:
        """End the process and wait for it."""
        self._stop()

    def _exchange(self, request: bytes, handler: DelegateHandler, deadline: float) -> Values:
        self._expiry = time.monotonic() + deadline
        try:
            # A runner that gives up on a request part of the way may still have said why.
            with contextlib.suppress(BrokenPipeError):
                self._write(request)
            while (message := self._reader.message()) is Message.DELEGATE_CALL:
                self._answer_delegate(handler)
            if message is Message.VALUES:
                return self._reader.values()
            reason = self._reader.text()
            log = self.log
            verdict = Verdict.RUNTIME_ERROR if message is Message.REFUSED else Verdict.INFRA_ERROR
            raise Failure(verdict, "\n".join([reason, *_error_lines(log)]), log)
        except TimeoutError:
            failure = Failure(Verdict.TIMEOUT, overran(_NAME, deadline), self.log)
        except TooMuchOutputError as error:
            failure = Failure(Verdict.TIMEOUT, error.describe(_NAME), self.log)
        except (EOFError, BrokenPipeError):
            log = self.log
            failure = _death(self._stop(), log)
        except ValueError as error:
            failure = Failure(Verdict.CRASH, f"{_NAME} sent nonsense: {error}", self.log)
        except BaseException:
            self.close()
            raise
        self.close()
        raise failure

    def _answer_delegate(self, handler: DelegateHandler) -> None:
        reader = self._reader
        call = DelegateCall(
            instance=reader.number(),
            backend=reader.text(),
            blob=reader.data(),
            arguments=reader.values(),
            named_data=reader.entries(),
            compile_specs=reader.entries(),
        )
        # The handler has a deadline of its own, so its time is not held against the runner.
        started = time.monotonic()
        outputs = [Value(NO_DATA.spec, data) for data in handler(call)]
        self._expiry += time.monotonic() - started
        self._write(Message.VALUES + pack_values(outputs))

    def _wait(self, pipe: int, event: int) -> None:
        poller = select.poll()
        poller.register(pipe, event)
        left = self._expiry - time.monotonic()
        wait_for_child(lambda seconds: poller.poll(seconds * 1000), left, self._log)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._wait(self._requests, select.POLLOUT)
            rest = rest[os.write(self._requests, rest[:_CHUNK_BYTES]) :]

    def _read(self, size: int) -> bytes:
        # Unlike a bytearray, it gives up its bytes without a copy.
        received = io.BytesIO()
        while (left := size - received.tell()) > 0:
            self._wait(self._answers, select.POLLIN)
            if not received.write(os.read(self._answers, min(left, _CHUNK_BYTES))):
                raise EOFError
        return received.getvalue()


def foreign_delegate(device: str, backend: str) -> Failure:
    """Return the failure for a program that `device` cannot run, since it is for `backend`."""
    return Failure(
        Verdict.INFRA_ERROR,
        f"{device} cannot execute {backend} delegates, so the program may be sound. "
        "Choose a target whose devices have that back end",
    )


def _no_delegate(call: DelegateCall) -> Sequence[bytes]:
    raise foreign_delegate("This device", call.backend)


def _death(status: int | None, log: str) -> Failure:
    message = died(_NAME, status, log)
    if status == -signal.SIGKILL:
        # No program sends this signal. The system does, when it runs out of memory.
        return Failure(Verdict.INFRA_ERROR, f"{message}\nThis machine may lack memory", log)
    return Failure(Verdict.CRASH, message, log)


def _error_lines(log: str) -> list[str]:
    # With --portable, the runtime reports each kernel that it then finds in its usual registry.
    missing = re.findall(r"Missing operator: \[\d+\] (\S+)", log)
    return [
        line
        for line in log.splitlines()
        if line.startswith(("E ", "F "))
        and all(name in missing for name in re.findall(r"kernel '(.+)' not found", line))
    ][:5]


def _reap(process: subprocess.Popen[bytes], owner: int, log: IO[bytes]) -> int | None:
    if os.getpid() != owner:
        return None
    with process, log:
        return kill_group(process)
