"""Sorts failures into groups, one for each cause."""

from dataclasses import dataclass, field

from harness.core.verdicts import Verdict
from harness.finding.attempts import ModelAttempt, TargetSetup
from harness.finding.diagnosing.known import KnownDefects
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.traits import traits
from harness.finding.shrinking.shrinker import Shrinker
from harness.finding.symptoms import Symptom


@dataclass
class Cause:
    """A failure, cut down to the operators and the traits without which it goes away."""

    graph: Graph
    failure: ModelAttempt
    setup: TargetSetup
    count: int = 1
    # False if the time ran out, or the rig failed, before every edit was tried.
    is_cut_down: bool = True

    @property
    def symptom(self) -> Symptom:
        """Return the symptom of the failure as it was cut down."""
        return Symptom.of(self.failure)

    def explains(self, graph: Graph, failure: ModelAttempt) -> bool:
        """Say whether another failure, which is cut down if it is a mismatch, has this cause."""
        if Symptom.of(failure) != self.symptom:
            return False
        # An error's message names its cause. All mismatches read alike.
        return self.symptom.verdict is not Verdict.MISMATCH or (
            graph.operators == self.graph.operators and traits(self.graph) == traits(graph)
        )

    def __str__(self) -> str:
        needs = ", ".join(sorted(traits(self.graph)))
        return " + ".join(sorted(self.graph.operators)) + (f" with {needs}" if needs else "")


@dataclass
class Causes:
    """The failures of a run: the new causes, and counts of the known ones."""

    known: KnownDefects
    # On the monotonic clock: when to stop cutting failures down.
    until: float
    new: list[Cause] = field(default_factory=list)
    # How often each expectation's reason was met.
    expected: dict[str, int] = field(default_factory=dict)

    def add(self, graph: Graph, failure: ModelAttempt, setup: TargetSetup) -> Cause | None:
        """Count a failure under its cause, and return that cause if it is new."""
        if failure.result.verdict is not Verdict.MISMATCH and self._count_again(graph, failure):
            return None
        # Until it is cut down, a failure has operators and traits that it does not need, and any
        # of those could make it look like a known defect.
        shrinker = Shrinker(graph, failure, setup, self.until)
        is_cut_down = shrinker.isolate()
        graph, failure = shrinker.graph, shrinker.failure
        if self._count_again(graph, failure):
            return None
        if is_cut_down and (reason := self.known.reason(graph, failure.result)):
            self.expected[reason] = self.expected.get(reason, 0) + 1
            return None
        self.new.append(Cause(graph, failure, setup, is_cut_down=is_cut_down))
        return self.new[-1]

    def _count_again(self, graph: Graph, failure: ModelAttempt) -> bool:
        for cause in self.new:
            if cause.explains(graph, failure):
                cause.count += 1
                return True
        return False
