"""Keeps each edit of a graph after which it still fails the same way."""

import time
from collections.abc import Callable, Hashable

from harness.finding.attempts import Attempt, Setup, attempt, is_rigs_fault
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.source import build, runs_eagerly
from harness.finding.shrinking.cuts import Edits, cuts, without_calibration
from harness.finding.shrinking.simplifications import plainer, random_values, smaller
from harness.finding.symptoms import Symptom

Editor = Callable[[Graph], Edits]
EVERY_EDITOR = (without_calibration, cuts, random_values, plainer, smaller)


class Shrinker:
    def __init__(
        self,
        graph: Graph,
        failure: Attempt,
        setup: Setup,
        until: float,
        on_trial: Callable[[Graph], None] = lambda best: None,
    ) -> None:
        """`until` is on the monotonic clock. No trial starts after it."""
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
        return time.monotonic() >= self._until

    def shrink(self) -> None:
        """Until no edit is left that keeps the failure."""
        while self.apply(*EVERY_EDITOR):
            pass

    def isolate(self) -> bool:
        """Take away each operator and trait that the failure does not need, and keep the sizes.

        Returns:
            Whether every edit was tried, so that what is left is known to be needed.
        """
        while self.apply(cuts, random_values, plainer):
            pass
        return not (self.out_of_time or self.rig_failed)

    def apply(self, *editors: Editor) -> bool:
        """Gives each edit one chance. Returns whether any was kept."""
        before = self.graph
        for editor in editors:
            refused: set[Hashable] = set()
            while self._keep_one(editor, refused):
                pass
        return self.graph is not before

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
