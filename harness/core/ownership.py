"""Finds where it is safe to write, so that only files which etconform made are replaced."""

import contextlib
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.core.errors import UsageError


def new_folder(parent: Path, prefix: str = "") -> Path:
    """Make and return the folder `prefix` + N in `parent`, for the first N that nothing has."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := parent / f"{prefix}{number}").mkdir()
            break
    return folder


def require_replaceable(
    folder: Path, names: Iterable[str | Path], is_ours: Callable[[Path], bool], owner: str
) -> None:
    """Check that each of `names` within `folder` is absent or ours, with no link on the way to it.

    Args:
        folder: It may be a link itself, since the user named it.
        names: The relative paths of files.
        is_ours: Asked of each regular file that is there.
        owner: Completes "is not ..." in the message, as in "the shim's".

    Raises:
        UsageError: Something else is in the way.
    """
    for name in map(Path, names):
        for part in (*reversed(name.parents[:-1]), name):
            path = folder / part
            if path.is_symlink():
                problem = "is a link"
            elif not path.exists():
                break
            elif (path.is_file() and is_ours(path)) if part == name else path.is_dir():
                continue
            else:
                problem = f"exists and is not {owner}"
            raise UsageError(f"{path} {problem}. Choose another folder, or move it away")
