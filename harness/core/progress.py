"""Progress on stderr, for commands that may take long."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Progress = Callable[[int], object]

_QUIET_SECONDS = 1.0
# A CI log keeps every update.
_SECONDS_BETWEEN_LOGGED_UPDATES = 10.0


@contextlib.contextmanager
def progress_bar(total: int, what: str, unit: str) -> Iterator[Progress]:
    """Gives a function to call with each amount done. Work that ends at once shows nothing."""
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
