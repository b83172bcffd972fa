"""Keeps what a child process or a device prints within bounds, however much that is."""

import os
import time
from collections.abc import Callable
from typing import IO

from harness.core.limits import MAX_LOG_BYTES, MAX_PRINTED_BYTES, size_text

# The tail may start within a line. It follows on this one, so as not to be taken for a whole line.
GAP = "\n[The middle of this log is left out.] ..."
_CHECK_SECONDS = 0.1


class TooMuchOutputError(Exception):
    """A child has printed more than the limit, and should be stopped."""

    def describe(self, name: str) -> str:
        """Return the message for the child called `name`."""
        return (
            f"{name} was stopped after it printed more than {size_text(MAX_PRINTED_BYTES)}. "
            "If it is verbose and not stuck, make it print less"
        )


def read_log(file: IO[bytes], start: int = 0, limit: int = MAX_LOG_BYTES) -> str:
    """Read a child's log from `start` on, or only its head and tail if that exceeds `limit` bytes.

    The file's position, which the child shares, stays as it is.
    """
    end = os.fstat(file.fileno()).st_size
    half = (limit - len(GAP)) // 2
    spans = [(end - start, start)] if end - start <= limit else [(half, start), (half, end - half)]
    return GAP.join(os.pread(file.fileno(), *span).decode(errors="replace") for span in spans)


def shortened(text: str, limit: int = MAX_LOG_BYTES) -> str:
    """Return `text`, or only its head and tail if it has more than `limit` characters."""
    half = (limit - len(GAP)) // 2
    return text if len(text) <= limit else text[:half] + GAP + text[-half:]


def wait_for_child(
    is_ready: Callable[[float], object], seconds: float, log: IO[bytes], start: int = 0
) -> None:
    """Wait until a child answers, and watch the size of its log meanwhile.

    Args:
        is_ready: Waits for up to the given seconds, and returns whether the child has answered.
        seconds: The deadline.
        log: The file that the child prints to.
        start: How much of the log belongs to earlier work.

    Raises:
        TimeoutError: The deadline passed.
        TooMuchOutputError: The log outgrew its limit.
    """
    expiry = time.monotonic() + seconds
    while not is_ready(min(max(0.0, expiry - time.monotonic()), _CHECK_SECONDS)):
        if os.fstat(log.fileno()).st_size - start > MAX_PRINTED_BYTES:
            raise TooMuchOutputError
        if time.monotonic() >= expiry:
            raise TimeoutError
