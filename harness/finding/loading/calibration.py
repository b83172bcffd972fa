"""Turns the tensors of calibration and dataset files into sets of inputs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch

from harness.core.errors import UsageError
from harness.finding.loading.binding import Slot, assign
from harness.finding.loading.data import describe, read_entries, tensors_in, with_tensors
from harness.finding.loading.entries import DataEntry
from harness.graphs.model import Arguments
from harness.graphs.tensors import dtype_name


def read_calibration(
    paths: Sequence[Path], slots: Sequence[Slot], inputs: Arguments, what: str = "calibration data"
) -> Iterator[Arguments]:
    """Yield samples that are shaped like `inputs`, whose places `slots` names, a file at a time.

    A tensor in the files is one sample of an input, a stack of them, or a batch of several.
    Messages call the files `what`.
    """
    found = (entry for path in paths for entry in read_entries([path]) if entry.is_tensor)
    wanted = [slot for slot in slots if slot.is_tensor]
    examples, count = tensors_in(inputs), 0
    while entries := list(islice(found, len(wanted) or None)):
        count += len(entries)
        if len(entries) != len(wanted):
            raise UsageError(
                f"The {what} holds {count} tensors, and the model takes {len(wanted)} "
                "at a time. Give one for each input, with the samples along its first axis"
            )
        assigned = assign(entries, wanted)
        group = [assigned[slot] for slot in wanted]
        columns = [_samples(entry, like) for entry, like in zip(group, examples, strict=True)]
        if len(set(map(len, columns))) > 1:
            counts = ", ".join(
                f"{entry.where} has {len(column)}"
                for entry, column in zip(group, columns, strict=True)
            )
            raise UsageError(f"Each input needs as many samples, but {counts}")
        for row in zip(*columns, strict=True):
            pairs = zip(examples, row, strict=True)
            yield with_tensors(inputs, [torch.empty_like(like).copy_(own) for like, own in pairs])


def _samples(entry: DataEntry, like: torch.Tensor) -> list[torch.Tensor]:
    where, data = entry.where, entry.value
    shape, batch = like.shape, len(like) if like.dim() else 0
    if data.dtype != like.dtype:
        raise UsageError(
            f"{where} is {describe(data)}, but the input is {dtype_name(like.dtype)}. "
            "Save the samples in that dtype"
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
        raise UsageError(f"{where} holds NaN or infinity. Remove those samples")
    return samples
