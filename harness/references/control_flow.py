"""Follows a graph's control flow on traced values, so that bounds see each operator within."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.references.traced import Traced

# Evaluates the graph of a branch or a body on traced operands.
Run = Callable[..., Sequence[Traced]]


def _cond(switch: Traced, first: Run, second: Run, operands: Sequence[Traced]) -> Sequence[Traced]:
    return (first if switch.native else second)(*operands)


def _while_loop(
    goes_on: Run, body: Run, carried: Sequence[Traced], others: Sequence[Traced]
) -> Sequence[Traced]:
    while goes_on(*carried, *others)[0].native:
        carried = body(*carried, *others)
    return carried


def _scan(
    body: Run, carried: Sequence[Traced], rows: Sequence[Traced], others: Sequence[Traced]
) -> Sequence[Traced]:
    count, gathered = len(carried), []
    for row in range(len(rows[0].native)):
        results = body(*carried, *(_row(own, row) for own in rows), *others)
        carried = results[:count]
        gathered.append(results[count:])
    return [*carried, *map(_stacked, zip(*gathered, strict=True))]


def _map(body: Run, rows: Sequence[Traced], others: Sequence[Traced]) -> Sequence[Traced]:
    return _scan(body, (), rows, others)


def _row(rows: Traced, number: int) -> Traced:
    return rows.moved(lambda tensor: tensor[number])


def _stacked(rows: Sequence[Traced]) -> Traced:
    errors = [torch.zeros_like(row.wide) if row.error is None else row.error for row in rows]
    reruns = max(len(row.reruns) for row in rows)
    return Traced(
        torch.stack([row.native for row in rows]),
        torch.stack([row.wide for row in rows]),
        torch.stack(errors) if any(row.error is not None for row in rows) else None,
        tuple(
            torch.stack([row.reruns[number] if row.reruns else row.native for row in rows])
            for number in range(reruns)
        ),
    )


# By the name that `fx.family` gives. Each takes the operator's own arguments.
CONTROL_FLOW: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
}
