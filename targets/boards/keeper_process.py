"""Runs commands for its parent, and tidies up after it however it ends, SIGKILL included.

Requests and answers are lines of JSON. When standard input closes, the command in progress is
killed, and those that were put off run, the latest first. keeper.py is the other end, and reads
what a command printed from the file `log` in the scratch folder.
This file runs as a script, and imports only the standard library so as to start quickly.
"""

# ruff: noqa: PTH108, PTH123
import contextlib
import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time

_CHECK_SECONDS = 0.1


class _CommandServer:
    def __init__(self, scratch: str, max_printed_bytes: int) -> None:
        self._max_printed_bytes = max_printed_bytes
        self._scratch = scratch
        self._wakeup, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        # A signal to the whole job must not stop the tidying. SIGCHLD only ends a select.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

    def serve(self) -> None:
        at_end = []
        try:
            for line in sys.stdin.buffer:
                if not line.strip():
                    break
                request = json.loads(line)
                answer = (
                    self._run(request["now"], request["undo"] is None) if request["now"] else {}
                )
                # A command that was cut short may have taken effect.
                if request["undo"] and not answer.get("status"):
                    at_end.append(request["undo"])
                sys.stdout.write(json.dumps(answer) + "\n")
                sys.stdout.flush()
        finally:
            for command in reversed(at_end):
                with contextlib.suppress(OSError):
                    self._undo(command)
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _undo(self, command: dict[str, object]) -> None:
        shared = command["shared"]
        if isinstance(shared, int):
            # Only the last user gets this lock, and the file is empty unless one of them took it.
            fcntl.flock(shared, fcntl.LOCK_UN)
            fcntl.flock(shared, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(shared).st_size == 0:
                return
            os.ftruncate(shared, 0)
        self._run(command, False)

    def _run(self, command: dict[str, object], ends_with_parent: bool) -> dict[str, object]:
        words, deadline = command["words"], command["deadline"]
        assert isinstance(words, list) and isinstance(deadline, int | float)
        # Files, not pipes: a daemon that adb or ssh starts may keep them open.
        log = f"{self._scratch}/log"
        with contextlib.suppress(FileNotFoundError):
            os.unlink(log)
        with contextlib.ExitStack() as files:
            try:
                output = files.enter_context(open(log, "w+b"))
                process = subprocess.Popen(
                    words,
                    stdin=files.enter_context(open(str(command["stdin"] or os.devnull), "rb")),
                    stdout=files.enter_context(open(str(command["stdout"]), "wb"))
                    if command["stdout"]
                    else output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return {"status": 127, "error": str(error)}
            status = self._wait(
                process, time.monotonic() + deadline, output.fileno(), ends_with_parent
            )
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return {"status": status}

    def _wait(
        self, process: "subprocess.Popen[bytes]", expiry: float, log: int, ends_with_parent: bool
    ) -> int | None:
        watched = [self._wakeup, 0] if ends_with_parent else [self._wakeup]
        while process.poll() is None and (left := expiry - time.monotonic()) > 0:
            if os.fstat(log).st_size > self._max_printed_bytes:
                break
            # The parent sends nothing while it waits, except to say that it has gone.
            ready = select.select(watched, [], [], min(left, _CHECK_SECONDS))[0]
            if 0 in ready:
                break
            if ready:
                os.read(self._wakeup, 64)
        return process.returncode


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError, json.JSONDecodeError):
        _CommandServer(sys.argv[1], int(sys.argv[2])).serve()
    os._exit(0)
