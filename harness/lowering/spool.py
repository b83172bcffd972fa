"""Keeps samples on disk, so that they can be read more than once without filling memory.

The user's iterator may work only once. The cache needs its digest before the quantizer sees it,
and a lowering process that starts afresh needs it again.
"""

import hashlib
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.lowering.fingerprint import OpaqueError, digest


@dataclass(frozen=True)
class Spooled:
    """Samples in a temporary file, which `spool` makes. Iterating reads them one at a time."""

    count: int
    # Their digest. If they hold more than a digest can see, it is an object that has none either.
    content: object
    path: Path = field(compare=False)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            for _ in range(self.count):
                yield pickle.load(file)


def spool(samples: Iterable[Any]) -> Spooled:
    """Write `samples` to a file that only this user can read, and that goes with the answer.

    Raises:
        UsageError: The disk is full, or a sample cannot be stored.
    """
    hashed, count, is_opaque = hashlib.sha256(), 0, False
    with tempfile.NamedTemporaryFile(prefix="etconform-samples-", delete=False) as file:
        path = Path(file.name)
    try:
        for count, sample in enumerate(samples, 1):
            _append(path, sample, count)
            try:
                hashed.update(digest(sample).encode())
            except OpaqueError:
                is_opaque = True
    except BaseException:
        path.unlink()
        raise
    spooled = Spooled(count, object() if is_opaque else hashed.hexdigest(), path)
    weakref.finalize(spooled, path.unlink, missing_ok=True)
    return spooled


def _append(path: Path, sample: object, count: int) -> None:
    try:
        with path.open("ab") as file:
            pickle.dump(sample, file)
    except OSError as error:
        raise UsageError(
            f"Cannot keep the samples in {path.parent}: {error.strerror}. "
            "Free some space, set TMPDIR, or give fewer"
        ) from None
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(
            f"Sample {count} cannot be stored: {error}. "
            "Define the classes of its values at the top level of a module"
        ) from None
