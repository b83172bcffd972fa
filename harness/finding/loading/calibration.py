"""Turns the tensors of calibration files into sets of inputs."""

from collections.abc import Sequence
from pathlib import Path

import torch

from harness.core.errors import UsageError
from harness.finding.loading.binding import Slot, assign
from harness.finding.loading.data import describe, read_entries, tensors_in, with_tensors
from harness.finding.loading.entries import DataEntry
from harness.graphs.model import Arguments
from harness.graphs.tensors import dtype_name


def read_calibration(
    paths: Sequence[Path], slots: Sequence[Slot], inputs: Arguments
) -> tuple[Arguments, ...]:
    """Read calibration sets that are shaped like `inputs`, whose places `slots` names.

    A tensor in the files is one sample of an input, a stack of them, or a batch of several.
    """
    found = [entry for entry in read_entries(paths) if entry.is_tensor]
    wanted = [slot for slot in slots if slot.is_tensor]
    if not wanted or len(found) % len(wanted):
        raise UsageError(
            f"The calibration data holds {len(found)} tensors, and the model takes {len(wanted)} "
            "at a time. Give one for each input, with the samples along its first axis"
        )
    sets: list[Arguments] = []
    examples = tensors_in(inputs)
    for start in range(0, len(found), len(wanted)):
        assigned = assign(found[start : start + len(wanted)], wanted)
        group = [assigned[slot] for slot in wanted]
        columns = [_samples(entry, like) for entry, like in zip(group, examples, strict=True)]
        if len(set(map(len, columns))) > 1:
            counts = ", ".join(
                f"{entry.where} has {len(column)}"
                for entry, column in zip(group, columns, strict=True)
            )
            raise UsageError(f"Each input needs as many calibration samples, but {counts}")
        sets += [with_tensors(inputs, row) for row in zip(*columns, strict=True)]
    return tuple(sets)


def _samples(entry: DataEntry, like: torch.Tensor) -> list[torch.Tensor]:
    where, data = entry.where, entry.value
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
    return [torch.empty_like(like).copy_(sample) for sample in samples]
