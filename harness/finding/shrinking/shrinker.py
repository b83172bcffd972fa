"""Keeps each edit of a graph after which it still fails the same way."""

import time
from collections.abc import Callable, Hashable

from harness.finding.attempts import ModelAttempt, TargetSetup, attempt, is_rigs_fault
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.source import build, runs_eagerly
from harness.finding.shrinking.cuts import Edits, cuts, without_calibration
from harness.finding.shrinking.simplifications import plainer, random_values, smaller
from harness.finding.symptoms import Symptom

Editor = Callable[[Graph], Edits]


class Shrinker:
    """Reduces a failing graph by a greedy search. `graph` and `failure` hold the best so far.

    An editor yields named edits of a graph. A trial lowers and runs one edit, which is kept if it
    shows the same symptom. The editor then starts again on the new graph. Trials are slow, so a
    round gives each named edit one chance, and no graph is tried twice. Rounds go on until one
    keeps nothing, the time is up or the rig fails.

    Args:
        graph: The graph to start from.
        failure: How it fails.
        setup: What it fails on.
        until: The time, on the monotonic clock, after which no trial starts.
        on_trial: Called with the best graph after each trial.
    """

    def __init__(
        self,
        graph: Graph,
        failure: ModelAttempt,
        setup: TargetSetup,
        until: float,
        on_trial: Callable[[Graph], None] = lambda best: None,
    ) -> None:
        self.graph = graph
        self.failure = failure
        self.trials = 0
        self.rig_failed = False
        self._symptom = Symptom.of(failure)
        self._setup = setup
        self._until = until
        self._on_trial = on_trial
        self._seen = {_fingerprint(graph)}

    @property
    def out_of_time(self) -> bool:
        """Say whether the time for trials is up."""
        return time.monotonic() >= self._until

    def shrink(self) -> None:
        """Make the graph smaller until no edit is left that keeps the failure."""
        self._apply(without_calibration, cuts, random_values, plainer, smaller)

    def isolate(self) -> bool:
        """Take away each operator and trait that the failure does not need, and keep the sizes.

        Returns:
            Whether every edit was tried, so that what is left is known to be needed.
        """
        self._apply(cuts, random_values, plainer)
        return not (self.out_of_time or self.rig_failed)

    def _apply(self, *editors: Editor) -> None:
        before = None
        while self.graph is not before:
            before = self.graph
            for editor in editors:
                refused: set[Hashable] = set()
                while self._keep_one(editor, refused):
                    pass

    def _keep_one(self, editor: Editor, refused: set[Hashable]) -> bool:
        for name, candidate in editor(self.graph):
            if self.out_of_time or self.rig_failed:
                break
            if name not in refused and self._keep(candidate):
                return True
            refused.add(name)
        return False

    def _keep(self, candidate: Graph) -> bool:
        fingerprint = _fingerprint(candidate)
        if fingerprint in self._seen or not runs_eagerly(candidate):
            return False
        self._seen.add(fingerprint)
        tried = attempt(build(candidate), self._setup)
        self.trials += 1
        self.rig_failed = is_rigs_fault(tried.result, self._setup)
        if kept := not self.rig_failed and self._symptom.shown_by(tried):
            self.graph, self.failure = candidate, tried
            self._symptom = Symptom.of(tried)
        self._on_trial(self.graph)
        return kept


def _fingerprint(graph: Graph) -> str:
    return repr((graph, [len(leaf.samples) for leaf in graph.leaves]))
