"""Says whether a generated failure is one that the suites already expect.

An expectation names cases, and a generated case is none of them. Its verdict and message alone
would hide too much: one pattern fits every wrong output of an NPU. So the failure must also have
the operators of a named case, and each trait that all the named cases with those operators share.
"""

import functools
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from harness.expectations import Expectation, load_expectations
from harness.finding.capture import capture
from harness.finding.graph import Graph
from harness.finding.suite_cases import SuiteCase, installed_cases, suite_files
from harness.finding.traits import data_traits, traits
from harness.installed_suites import suite_folders
from harness.result import Result
from harness.verdicts import Verdict


class KnownDefects:
    def __init__(self, expectations: Sequence[Expectation] | None = None) -> None:
        """By default, those of the installed suites."""
        if expectations is None:
            expectations = [each for path in suite_folders() for each in load_expectations(path)]
        self._expectations = expectations
        self._patterns = functools.cache(self._find_patterns)

    def reason(self, graph: Graph, result: Result) -> str | None:
        """The graph of a mismatch should hold only the calls that it needs."""
        for number, expectation in enumerate(self._expectations):
            if not _speaks_of(expectation, result):
                continue
            for operators, shared in self._patterns(number).items():
                if result.verdict is Verdict.MISMATCH:
                    related = graph.operators <= operators
                else:
                    related = bool(graph.operators & operators)
                if related and shared <= traits(graph):
                    return expectation.reason
        return None

    def _find_patterns(self, number: int) -> dict[frozenset[str], frozenset[str]]:
        expectation = self._expectations[number]
        # An error's message says which arguments it is about; that of a mismatch cannot.
        telling = traits if expectation.verdict is Verdict.MISMATCH else data_traits
        patterns: dict[frozenset[str], frozenset[str]] = {}
        for case in _named_cases(expectation):
            try:
                graph = capture(case.models(seed=0)[0])
            except Exception:
                continue  # A case that eager PyTorch or export refuses is like no generated one.
            patterns[graph.operators] = patterns.get(graph.operators, telling(graph)) & telling(
                graph
            )
        return patterns


def _speaks_of(expectation: Expectation, result: Result) -> bool:
    """Of any case, and whatever the sizes in the message."""
    any_numbers = re.sub(r"(?<![\w{,\[-])\d+(?![\w},\]])", r"\\d+", expectation.message)
    widened = expectation.model_copy(
        update={"suite": ("*",), "case": ("*",), "message": any_numbers}
    )
    return widened.covers(result) and widened.matches(result)


def _named_cases(expectation: Expectation) -> list[SuiteCase]:
    return [
        each
        for name in suite_files()
        if any(fnmatchcase(name, pattern) for pattern in expectation.suite)
        for each in installed_cases(name)
        if expectation.names(name, each.case.id, None)
    ]
