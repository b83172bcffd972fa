"""Shows progress through a package's files and cases."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from harness.core.progress import progress_bar

Item = TypeVar("Item")


def progress(items: Collection[Item], what: str, unit: str) -> Iterator[Item]:
    with progress_bar(len(items), what, unit) as advance:
        for item in items:
            yield item
            advance(1)
