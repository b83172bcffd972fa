"""The place and the size of a mismatch, and the limits that an expectation sets on them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeInt

from harness.core.stored import Record
from harness.core.verdicts import Link, Verdict
from harness.results.result import Result

# Other seeds give other inputs, and so somewhat other errors.
_HEADROOM = 2


class ErrorLimit(Record):
    """Where outputs may be wrong, and by how much. `judging.error_size` defines the figures."""

    link: Link
    output: Annotated[
        tuple[NonNegativeInt, ...],
        BeforeValidator(lambda given: [given] if isinstance(given, int) else given),
        Field(min_length=1),
    ]
    relative_error: float = Field(ge=0)
    share_wrong: float = Field(ge=0, le=1)
    constant: bool = False

    def contains(self, error: "ErrorLimit") -> bool:
        """Say whether `error` is in the same place, and no larger."""
        return (
            error.link is self.link
            and set(error.output) <= set(self.output)
            and error.relative_error <= self.relative_error
            and error.share_wrong <= self.share_wrong
            and (self.constant or not error.constant)
        )

    def __str__(self) -> str:
        output = self.output[0] if len(self.output) == 1 else list(self.output)
        return (
            f'{{ link = "{self.link}", output = {output}, '
            f"relative_error = {self.relative_error:.3g}, share_wrong = {self.share_wrong:.3g}"
            f"{', constant = true' if self.constant else ''} }}"
        )


def measured_errors(result: Result) -> list[ErrorLimit]:
    """List each wrong output of a mismatch, as the tightest limit that contains it.

    The list is empty for any other verdict, and for a result that was stored without the figures.
    """
    if result.verdict is not Verdict.MISMATCH:
        return []
    if not result.errors:
        # The outputs could not be compared at all, as when there are too few.
        link = Link(result.link or Link.DEVICE)
        return [ErrorLimit(link=link, output=(0,), relative_error=math.inf, share_wrong=1)]
    return [
        ErrorLimit(
            link=Link(comparison.partition(" vs ")[0]),
            output=(number,),
            relative_error=math.inf if (size := figures["relative_error"]) is None else size,
            share_wrong=figures.get("share_wrong") or 0,
            constant=bool(figures.get("constant")),
        )
        for comparison, outputs in result.errors.items()
        for number, figures in enumerate(outputs)
        if "relative_error" in figures
    ]


def limits_for(results: Iterable[Result]) -> tuple[ErrorLimit, ...]:
    """Make a limit for each wrong output of `results`, at twice the largest figures seen."""
    by_place: dict[tuple[Link, tuple[int, ...]], list[ErrorLimit]] = defaultdict(list)
    for result in results:
        for error in measured_errors(result):
            by_place[error.link, error.output].append(error)
    return tuple(
        ErrorLimit(
            link=link,
            output=output,
            relative_error=_with_headroom(error.relative_error for error in errors),
            share_wrong=min(1, _with_headroom(error.share_wrong for error in errors)),
            constant=any(error.constant for error in errors),
        )
        for (link, output), errors in sorted(by_place.items())
    )


def _with_headroom(figures: Iterable[float]) -> float:
    return float(f"{_HEADROOM * max(figures):.2g}")
