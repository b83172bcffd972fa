"""The suite-by-target table that ends a run."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from harness.core.verdicts import Verdict

if TYPE_CHECKING:
    from harness.results.result import Result

_GAP = 3
_MOST_NOTES = 10
# A target, and a kind of device or an empty string.
_Line = tuple[str, str]


class Summary:
    """Counts a run's results by target and suite, and lays them out for a terminal."""

    def __init__(self) -> None:
        # By target and kind of device, then suite. Counts only, so that a long run does not grow.
        self._cells: dict[_Line, dict[str, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )
        self._remedies: dict[str, None] = {}
        self._devices: dict[_Line, set[str]] = defaultdict(set)

    def add(self, result: "Result") -> None:
        """Count `result` in the cell of its target and suite."""
        word: str = result.verdict
        if result.expected:
            word = "expected"
        elif result.expectation and result.verdict is Verdict.PASS:
            word = "unexpected pass"
        if result.differs_from:
            word = "devices differ"
        line = (result.target, result.device_kind or "")
        self._cells[line][result.suite][word] += 1
        if result.device is not None:
            kind = "" if result.device == result.device_kind else f" ({result.device_kind})"
            self._devices[line].add(result.device + kind)
        if result.verdict is Verdict.NOT_RUN and len(self._remedies) < _MOST_NOTES:
            self._remedies[result.message.partition("\n")[0]] = None

    @property
    def has_unrun_cases(self) -> bool:
        """Whether any result is `not_run`."""
        return bool(self._remedies)

    def lines(self, width: int) -> list[str]:
        """Return the table, split into parts that fit `width` columns, and the notes below it."""
        if not self._cells:
            return []
        cells = self._by_line()
        ran_on = [", ".join(sorted(self._devices[line])) or "nothing" for line in cells]
        heads = [["target", *(target for target, _ in cells)], ["ran on", *ran_on]]
        suites = sorted({suite for row in self._cells.values() for suite in row})
        tables = [[*heads]]
        for suite in suites:
            column = [suite, *(_cell(by_suite[suite]) for by_suite in cells.values())]
            if len(tables[-1]) > len(heads) and _width([*tables[-1], column]) > width:
                tables.append([*heads])
            tables[-1].append(column)
        lines = [line for table in tables for line in (*_rows(table), "")][:-1]
        lines += [f"not_run: {remedy}" for remedy in self._remedies]
        if not any(self._devices.values()):
            lines.append("No program was executed, so this run shows nothing about any device.")
        return lines

    def _by_line(self) -> dict[_Line, dict[str, Counter[str]]]:
        """Order the lines. What reached no device joins its target's line, if that has just one."""
        cells: dict[_Line, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for line in sorted(self._cells, key=lambda line: (line[0], not line[1], line[1])):
            ran = [other for other in self._cells if other[0] == line[0] and other[1]]
            for suite, counts in self._cells[line].items():
                cells[ran[0] if len(ran) == 1 else line][suite].update(counts)
        return cells


def _cell(counts: Counter[str]) -> str:
    ordered = sorted(counts.items(), key=lambda item: (item[0] != Verdict.PASS, item[0]))
    return ", ".join(f"{count} {word}" for word, count in ordered) or "-"


def _width(columns: list[list[str]]) -> int:
    return sum(max(map(len, column)) + _GAP for column in columns) - _GAP


def _rows(columns: list[list[str]]) -> list[str]:
    padded = [[text.ljust(max(map(len, column)) + _GAP) for text in column] for column in columns]
    return ["".join(row).rstrip() for row in zip(*padded, strict=True)]
