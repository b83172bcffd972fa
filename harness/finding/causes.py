"""Sorts failures into groups, one for each cause."""

from dataclasses import dataclass, field

from harness.finding.attempts import Attempt, Setup
from harness.finding.cuts import cuts
from harness.finding.graph import Graph
from harness.finding.known import KnownDefects
from harness.finding.shrinker import Shrinker
from harness.finding.simplifications import plainer, random_values
from harness.finding.symptoms import Symptom
from harness.finding.traits import traits
from harness.verdicts import Verdict


@dataclass
class Cause:
    """A failure, cut down to the operators and the traits without which it goes away."""

    graph: Graph
    failure: Attempt
    setup: Setup
    count: int = 1

    @property
    def symptom(self) -> Symptom:
        return Symptom.of(self.failure.result)

    def explains(self, graph: Graph, failure: Attempt) -> bool:
        if Symptom.of(failure.result) != self.symptom:
            return False
        # An error's message names its cause. All mismatches read alike.
        return self.symptom.verdict is not Verdict.MISMATCH or (
            graph.operators == self.graph.operators and traits(self.graph) <= traits(graph)
        )

    def __str__(self) -> str:
        needs = ", ".join(sorted(traits(self.graph)))
        return " + ".join(sorted(self.graph.operators)) + (f" with {needs}" if needs else "")


@dataclass
class Causes:
    known: KnownDefects
    # On the monotonic clock: when to stop cutting failures down.
    until: float
    new: list[Cause] = field(default_factory=list)
    # How often each expectation's reason was met.
    expected: dict[str, int] = field(default_factory=dict)

    def add(self, graph: Graph, failure: Attempt, setup: Setup) -> Cause | None:
        """Returns the cause if this is its first failure."""
        shrinker = Shrinker(graph, failure, setup, self.until)
        if failure.result.verdict is not Verdict.MISMATCH and self._place(shrinker):
            return None
        for editors in ([cuts], [random_values, plainer]):
            shrinker.apply(*editors)
            if self._place(shrinker):
                return None
        self.new.append(Cause(shrinker.graph, shrinker.failure, setup))
        return self.new[-1]

    def _place(self, shrinker: Shrinker) -> bool:
        graph, failure = shrinker.graph, shrinker.failure
        if cause := next((each for each in self.new if each.explains(graph, failure)), None):
            cause.count += 1
        elif reason := self.known.reason(graph, failure.result):
            self.expected[reason] = self.expected.get(reason, 0) + 1
        else:
            return False
        return True
