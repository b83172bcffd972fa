"""Progress on stderr, for commands that may take long."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[int], object]

_QUIET_SECONDS = 1.0
# A CI log keeps every update.
_SECONDS_BETWEEN_LOGGED_UPDATES = 10.0


@contextlib.contextmanager
def progress_bar(total: int, what: str, unit: str) -> Iterator[Progress]:
    """Show a bar labelled `what`, and yield a function to call with each amount that is done.

    `total` is counted in `unit`. Work that ends within a second shows nothing.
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


def with_progress(items: Collection[Item], what: str, unit: str) -> Iterator[Item]:
    """Yield `items`, and show a `progress_bar` labelled `what` that counts each as one `unit`."""
    with progress_bar(len(items), what, unit) as advance:
        for item in items:
            yield item
            advance(1)
