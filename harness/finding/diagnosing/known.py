"""Says whether a generated failure is one that the suites already expect.

An expectation names cases, and a generated case is none of them. Its verdict and message alone
would hide too much: one pattern fits every wrong output of an NPU. So a mismatch must also need
what one of the named cases has: the same operators, and each of that case's traits.

Those cases are not run or cut down to see what they need, since a new defect may hit them too.
"""

import contextlib
import functools
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from harness.core.errors import UsageError
from harness.core.verdicts import Verdict
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.traits import data_traits, traits
from harness.finding.loading.suite_cases import SuiteCase, installed_cases, suite_files
from harness.plugin.installed_suites import suite_folders
from harness.results.expectations import Expectation, load_expectations
from harness.results.result import Result
from harness.traits.case import OperatorCase
from harness.traits.usage import Usage


class KnownDefects:
    """The expectations, and the graphs of the cases that they name."""

    def __init__(self, expectations: Sequence[Expectation] | None = None) -> None:
        """Hold `expectations`, or by default those of the installed suites."""
        if expectations is None:
            expectations = [x for path in suite_folders() for x in load_expectations(path)]
        self._expectations = expectations
        self._graphs = functools.cache(lambda number: _named_graphs(expectations[number]))

    def reason(self, graph: Graph, result: Result) -> str | None:
        """Give the reason of the expectation that a failure falls under, or None.

        `graph` must be cut down to the operators and traits that the failure needs.
        """
        by_reason: dict[str, list[Graph]] = {}
        for number, expectation in enumerate(self._expectations):
            if _matches_any_case(expectation, result):
                by_reason.setdefault(expectation.reason, []).extend(self._graphs(number))
        is_known = _is_known_mismatch if result.verdict is Verdict.MISMATCH else _is_known_error
        return next((reason for reason, cases in by_reason.items() if is_known(graph, cases)), None)

    def usage_reason(self, usage: Usage, result: Result) -> str | None:
        """Give the reason of the expectation that a failing usage falls under, or None.

        The expectation must name a case of the same operator with each trait that `usage` needs.
        """
        for expectation in self._expectations:
            if _matches_any_case(expectation, result) and any(
                isinstance(case := named.case, OperatorCase)
                and case.usage.operator is usage.operator
                and set(usage.traits) <= set(case.usage.traits)
                for named in _named_cases(expectation)
            ):
                return expectation.reason
        return None


def _is_known_mismatch(graph: Graph, cases: Sequence[Graph]) -> bool:
    """Say whether `graph` has all the traits of one case, and none that no case has."""
    known = [traits(case) for case in cases if case.operators == graph.operators]
    return any(one <= traits(graph) <= frozenset().union(*known) for one in known)


def _is_known_error(graph: Graph, cases: Sequence[Graph]) -> bool:
    """Compare only the traits of data, since an error's text already names its arguments."""
    shared: dict[frozenset[str], frozenset[str]] = {}
    for case in cases:
        shared[case.operators] = shared.get(case.operators, data_traits(case)) & data_traits(case)
    return any(
        graph.operators & operators and needed <= traits(graph)
        for operators, needed in shared.items()
    )


def _named_graphs(expectation: Expectation) -> list[Graph]:
    graphs = []
    for case in _named_cases(expectation):
        # Its failure may need values or a layout that a graph does not show.
        if isinstance(case.case, OperatorCase):
            continue
        # A case that eager PyTorch or export refuses is like no generated one.
        with contextlib.suppress(Exception):
            graphs.append(capture(case.models(seed=0)[0]))
    return graphs


def _matches_any_case(expectation: Expectation, result: Result) -> bool:
    """Say whether `expectation` fits `result`, whatever the case and the numbers in it."""
    any_numbers = re.sub(r"(?<![\w{,\[-])\d+(?![\w},\]])", r"\\d+", expectation.message)
    widened = expectation.model_copy(
        update={"suite": ("*",), "case": ("*",), "message": any_numbers}
    )
    return widened.covers(result) and widened.matches(result)


def _named_cases(expectation: Expectation) -> list[SuiteCase]:
    cases = []
    for name in suite_files():
        if any(fnmatchcase(name, pattern) for pattern in expectation.suite):
            # Where a suite cannot be listed, its defects only count as new.
            with contextlib.suppress(UsageError):
                cases += installed_cases(name)
    return [named for named in cases if expectation.names(named.suite, named.case.id, None)]
