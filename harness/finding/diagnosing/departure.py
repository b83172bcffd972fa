"""Finds the first operator at which a mismatch shows, by running prefixes of the model."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from harness.core.verdicts import Verdict
from harness.finding.attempts import ModelAttempt, TargetSetup, attempt
from harness.finding.graph_form.graph import Graph, GraphCall
from harness.finding.graph_form.source import build, runs_eagerly
from harness.finding.shrinking.cuts import prefix

# Up to here every prefix is tried in turn, so a later operator cannot mask an earlier fault.
_MOST_TO_SCAN = 8


@dataclass(frozen=True)
class Departure:
    """Where a mismatch first shows: `position` counts the calls of the shortest failing prefix."""

    # The last is the first to show it. Any before it could not be judged without it.
    calls: tuple[GraphCall, ...]
    position: int
    failure: ModelAttempt


def first_departure(
    graph: Graph, setup: TargetSetup, link: str | None, on_trial: Callable[[], object]
) -> Departure | None:
    """Find the shortest prefix of `graph` that breaks `link`, or return None if none does.

    A short graph is scanned and a long one bisected. `on_trial` is called after each run.
    """
    tensors = {name for name, value in graph.values().items() if isinstance(value, torch.Tensor)}
    good, bad = 0, None
    # The lengths that are still in question.
    lengths = [n for n, call in enumerate(graph.calls, 1) if call.name in tensors]
    scan = len(lengths) <= _MOST_TO_SCAN
    while lengths:
        length = lengths.pop(0 if scan else (len(lengths) - 1) // 2)
        beginning = prefix(graph, length, tensors)
        if not runs_eagerly(beginning):
            continue
        trial = attempt(build(beginning), setup)
        result = trial.result
        on_trial()
        if result.verdict is Verdict.MISMATCH and result.link == link:
            bad, lengths = (length, trial), [n for n in lengths if n < length]
        elif result.errors and _holds(trial, link):
            good, lengths = length, [n for n in lengths if n > length]
    return bad and Departure(graph.calls[good : bad[0]], *bad)


def _holds(trial: ModelAttempt, link: str | None) -> bool:
    """Say whether a trial that did not break `link` first shows that link to be sound."""
    later_links = trial.evidence.broken.later_links if trial.evidence.broken else ()
    return link not in later_links and trial.result.verdict is not Verdict.INVALID_CASE
