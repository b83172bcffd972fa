"""Progress on stderr, for commands that may take long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[int], object]

_QUIET_SECONDS = 1.0
# A CI log keeps every update.
_SECONDS_BETWEEN_LOGGED_UPDATES = 10.0


class StageLog:
    """Prints a line as each stage starts, with the time so far, on a terminal or not."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._last = ("", "")

    def show(self, subject: str, stage: str) -> None:
        """Say that `subject` is in `stage`, unless that was the last thing said."""
        if (subject, stage) != self._last:
            self._last = (subject, stage)
            seconds = time.monotonic() - self._started
            print(f"[{seconds:3.0f} s] {subject}: {stage}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_bar(total: int | None, what: str, unit: str) -> Iterator[Progress]:
    """Show a bar labelled `what`, and yield a function to call with each amount that is done.

    `total` is counted in `unit`, if known. Work that ends within a second shows nothing.
    """
    from tqdm import tqdm

    live = sys.stderr.isatty()
    with tqdm(
        total=total,
        desc=what,
        unit=unit,
        unit_scale=unit == "B",
        delay=_QUIET_SECONDS,
        mininterval=0.1 if live else _SECONDS_BETWEEN_LOGGED_UPDATES,
        leave=not live,
    ) as bar:
        yield bar.update


def with_progress(items: Iterable[Item], what: str, unit: str) -> Iterator[Item]:
    """Yield `items`, and show a `progress_bar` labelled `what` that counts each as one `unit`."""
    with progress_bar(len(items) if isinstance(items, Sized) else None, what, unit) as advance:
        for item in items:
            yield item
            advance(1)
