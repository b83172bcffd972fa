"""Reads a user's .npy, .npz and .pt files. Nothing in them is executed. Only a .pt needs torch."""

import contextlib
import importlib
import math
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from harness.core.errors import UsageError
from harness.core.heavy_imports import heavy_imports
from harness.core.limits import INPUT_FILE, MAX_ARCHIVE_MEMBERS, MAX_NESTING
from harness.finding.loading.sizes import check_file, check_rank

_TORCH_SUFFIXES = (".pt", ".pth")
# What numpy.savez calls the arrays that it is given by position.
_POSITIONAL_KEY = re.compile(r"arr_\d+")

# Takes a NumPy array or a torch tensor, and its place for messages. Returns the entry's value.
Converter = Callable[[Any, str], Any]


@dataclass(frozen=True)
class DataEntry:
    """One value from a data file: a tensor, or a plain value such as None or a number."""

    # Its place, for messages, such as `in.npz['x']`.
    where: str
    value: Any
    # The keys that lead to it, joined by underscores. Empty if it is stored by position.
    key: str = ""
    # The file's name without its suffix, if the file holds nothing else.
    stem: str = ""
    is_tensor: bool = True


def read_converted(paths: Sequence[Path], convert: Converter) -> list[DataEntry]:
    """Read every value in the files, in order, and pass each tensor through `convert`.

    Raises:
        UsageError: A file is missing, damaged, over a limit or holds no tensor.
    """
    found = []
    for path in paths:
        try:
            entries = list(_entries(_read(path), path, convert))
        except MemoryError:
            raise UsageError(
                f"{path} does not fit in memory. Check that it is the right file, or give less data"
            ) from None
        if not any(entry.is_tensor for entry in entries):
            raise UsageError(f"{path} holds no tensor")
        found += entries if len(entries) > 1 else [replace(entries[0], stem=path.stem)]
    return found


def _read(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz", *_TORCH_SUFFIXES):
        raise UsageError(f"{path} is not a .npy, .npz or .pt file. Save the data as one")
    if not path.is_file():
        raise UsageError(f"There is no file {path}")
    try:
        check_file(path, INPUT_FILE)
        if suffix in _TORCH_SUFFIXES:
            with heavy_imports():
                torch = importlib.import_module("torch")
            return torch.load(path, weights_only=True, map_location="cpu")
        if suffix == ".npy":
            with path.open("rb") as file:
                return _read_array(file, path)
        return _read_arrays(path)
    except UsageError:
        raise
    except (
        *(ValueError, RuntimeError, EOFError, LookupError),
        *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error),
    ):
        saver = "torch.save" if suffix in _TORCH_SUFFIXES else "numpy.save or numpy.savez"
        memory = ", or does not fit in memory" if suffix in _TORCH_SUFFIXES else ""
        raise UsageError(
            f"{path} is damaged, or holds other objects than tensors, which are not loaded "
            f"because they could run code{memory}. Save plain tensors with {saver}"
        ) from None


def _read_arrays(path: Path) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                arrays[name.removesuffix(".npy")] = _read_array(file, path)
    # numpy.savez stores its keyword arguments before its positional ones.
    by_position = {key: arrays[key] for key in arrays if _POSITIONAL_KEY.fullmatch(key)}
    return by_position | arrays


def _read_array(file: IO[bytes], path: Path) -> Any:
    """Read a .npy file. The header is checked first, since NumPy allocates what it declares."""
    npy: Any = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    check_rank(len(shape), str(path))
    INPUT_FILE.check(math.prod(shape) * dtype.itemsize, path)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _entries(data: Any, path: Path, convert: Converter) -> Iterator[DataEntry]:
    size = 0
    for count, (keys, value) in enumerate(_walk(data, (), path)):
        # A pickle can list one container or one storage any number of times.
        if count > MAX_ARCHIVE_MEMBERS:
            raise UsageError(
                f"{path} is over the limit of {MAX_ARCHIVE_MEMBERS:,} values. Stack them in tensors"
            )
        if isinstance(value, Mapping | list | tuple):
            continue
        where = str(path) + "".join(f"[{key!r}]" for key in keys)
        if is_tensor := hasattr(value, "ndim"):
            check_rank(value.ndim, where)
            # A torch tensor that is sparse or nested has no size in bytes, and is refused next.
            with contextlib.suppress(RuntimeError):
                size += value.nbytes
            INPUT_FILE.check(size, path)
            value = convert(value, where)
        yield DataEntry(where, value, _key(keys), is_tensor=is_tensor)


def _walk(data: Any, keys: tuple[Any, ...], path: Path) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if len(keys) > MAX_NESTING:
        raise UsageError(
            f"{path} is over the limit of {MAX_NESTING} levels of nesting. "
            "Save the tensors in one list or dict"
        )
    yield keys, data
    if isinstance(data, Mapping | list | tuple):
        for key, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _walk(value, (*keys, key), path)


def _key(keys: Sequence[Any]) -> str:
    """Join `keys` from the first name on. Positions before it only count arguments or samples."""
    for start, key in enumerate(keys):
        if isinstance(key, str) and not _POSITIONAL_KEY.fullmatch(key):
            return "_".join(map(str, keys[start:]))
    return ""
