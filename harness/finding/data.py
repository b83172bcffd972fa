"""Reads a user's tensors from .npy, .npz and .pt files. Nothing in them is executed."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.errors import UsageError
from harness.finding.attempts import Arguments
from harness.lowering.tensors import dtype_name, leaves, with_leaves

_TORCH_SUFFIXES = (".pt", ".pth")


def describe(tensor: torch.Tensor) -> str:
    return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"


def read_tensors(paths: Sequence[Path], names: Sequence[str]) -> list[tuple[str, torch.Tensor]]:
    """Each with the place it came from. Keys that are among the inputs' `names` set the order."""
    found = []
    for path in paths:
        if not (tensors := list(_flattened(_read(path), str(path), names))):
            raise UsageError(f"{path} holds no tensor")
        found += tensors
    return found


def read_calibration(
    paths: Sequence[Path], names: Sequence[str], inputs: Arguments
) -> tuple[Arguments, ...]:
    """A tensor is one sample of an input, a stack of them, or a batch of several."""
    found = read_tensors(paths, names)
    wanted = tensors_in(inputs)
    if not wanted or len(found) % len(wanted):
        raise UsageError(
            f"The calibration data holds {len(found)} tensors, and the model takes {len(wanted)} "
            "at a time. Give one for each input, with the samples along its first axis"
        )
    sets: list[Arguments] = []
    for start in range(0, len(found), len(wanted)):
        group = found[start : start + len(wanted)]
        columns = [_samples(*each, like) for each, like in zip(group, wanted, strict=True)]
        if len(set(map(len, columns))) > 1:
            counts = ", ".join(
                f"{w} has {len(c)}" for (w, _), c in zip(group, columns, strict=True)
            )
            raise UsageError(f"Each input needs as many calibration samples, but {counts}")
        sets += [with_tensors(inputs, row) for row in zip(*columns, strict=True)]
    return tuple(sets)


def tensors_in(arguments: Arguments) -> list[torch.Tensor]:
    return [each for each in leaves(arguments) if isinstance(each, torch.Tensor)]


def with_tensors(arguments: Arguments, tensors: Sequence[torch.Tensor]) -> Arguments:
    supply = iter(tensors)
    new = [next(supply) if isinstance(x, torch.Tensor) else x for x in leaves(arguments)]
    return tuple(with_leaves(arguments, new))


def _samples(where: str, data: torch.Tensor, like: torch.Tensor) -> list[torch.Tensor]:
    shape, batch = like.shape, len(like) if like.dim() else 0
    if data.dtype != like.dtype:
        raise UsageError(
            f"{where} is {describe(data)}, but the input is {dtype_name(like.dtype)}. "
            "Save the calibration data in that dtype"
        )
    if data.shape == shape:
        samples = [data]
    elif data.shape[1:] == shape:
        samples = list(data)
    elif batch and data.dim() == like.dim() and data.shape[1:] == shape[1:]:
        samples = [] if len(data) % batch or not len(data) else list(torch.split(data, batch))
    else:
        samples = []
    if not samples:
        raise UsageError(
            f"{where} has the shape {list(data.shape)}, which is no whole number of inputs of the "
            f"shape {list(shape)}. Put the samples along the first axis"
        )
    if data.is_floating_point() and not data.isfinite().all():
        raise UsageError(f"{where} holds NaN or infinity, which cannot calibrate. Remove those")
    return [torch.empty_like(like).copy_(each) for each in samples]


def _read(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz", *_TORCH_SUFFIXES):
        raise UsageError(f"{path} is not a .npy, .npz or .pt file. Save the data as one")
    if not path.is_file():
        raise UsageError(f"There is no file {path}")
    try:
        if suffix in _TORCH_SUFFIXES:
            return torch.load(path, weights_only=True, map_location="cpu")
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (
        *(ValueError, RuntimeError, EOFError, LookupError),
        *(pickle.UnpicklingError, zipfile.BadZipFile),
    ):
        saver = "torch.save" if suffix in _TORCH_SUFFIXES else "numpy.save or numpy.savez"
        raise UsageError(
            f"{path} is damaged, or holds other objects than tensors, which are not loaded "
            f"because they could run code. Save plain tensors with {saver}"
        ) from None


def _flattened(data: Any, where: str, names: Sequence[str]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(data, Mapping):
        keys = list(data)
        if set(keys) <= set(names):
            keys.sort(key=names.index)
        elif len(names) > 1 and set(keys) & set(names):
            raise UsageError(
                f"{where} has the keys {', '.join(map(str, keys))}, and the model's inputs are "
                f"{', '.join(names)}. Name them all alike"
            )
        for key in keys:
            yield from _flattened(data[key], f"{where}[{key!r}]", names)
    elif isinstance(data, list | tuple):
        for number, each in enumerate(data):
            yield from _flattened(each, f"{where}[{number}]", names)
    elif isinstance(data, np.ndarray):
        try:
            yield where, torch.from_numpy(data.astype(data.dtype.newbyteorder("="), order="C"))
        except TypeError:
            raise UsageError(f"{where} holds {data.dtype}, which is no tensor's dtype") from None
    elif isinstance(data, torch.Tensor):
        yield where, data.detach()
