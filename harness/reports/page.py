"""report.html: one file that asks the network for nothing.

The overview is plain HTML, which Jenkins shows even where it forbids scripts. The results travel
as data, and the script draws only those in view.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from harness.reports import meanings
from harness.reports.coverage import with_dtypes
from harness.reports.digest import NO_DEVICE, Digest, Pairs, Row, TargetLine
from harness.reports.standing import Standing
from harness.reports.templates import template
from harness.reports.text import first_line, printable

_GLYPHS = {
    Standing.FAILED: "✗",
    Standing.WAIVED: "W",
    Standing.EXPECTED: "!",
    Standing.PASSED: "✓",
    Standing.NOT_RUN: "?",
    Standing.UNSUPPORTED: "·",
}
# Stands for the case's name within an id or a command, so that rows can share the rest.
_CASE = "\0"


class _DeviceLabel(NamedTuple):
    name: str
    kind: str | None


def page(digest: Digest) -> Iterator[str]:
    """Yield report.html in pieces."""
    devices: dict[_DeviceLabel, dict[Pairs, None]] = defaultdict(dict)
    for setup in digest.setups:
        if setup.device:
            devices[_DeviceLabel(setup.device, setup.kind)][setup.identity] = None
    waived = Counter(row.id for row in digest.rows if row.standing is Standing.WAIVED)
    waivers = defaultdict(list)
    for id, reason in digest.waivers.items():
        waivers[reason].append((id, waived[id]))
    return template("page.html").generate(
        digest=digest,
        glyphs=_GLYPHS,
        kinds=meanings.DEVICE_KINDS,
        devices=devices,
        targets=[(line, _devices(line), _settings(line)) for line in digest.target_lines()],
        failures=Counter(row.word for row in digest.rows if row.standing is Standing.FAILED),
        seeds=sorted({row.seed for row in digest.rows}),
        waivers=waivers,
        with_dtypes=with_dtypes,
        printable=printable,
        data=_data(digest),
    )


def _devices(line: TargetLine) -> list[_DeviceLabel]:
    labels = (_DeviceLabel(setup.device, setup.kind) for setup in line.setups if setup.device)
    return list(dict.fromkeys(labels))


def _settings(line: TargetLine) -> list[str]:
    texts = (" · ".join(value for _, value in setup.settings) for setup in line.setups)
    return list(dict.fromkeys(filter(None, texts)))


def _data(digest: Digest) -> str:
    """Write the rows as JSON, each a list of indices into the distinct `values`."""
    indices: dict[object, int] = {}
    rows = [
        [indices.setdefault(value, len(indices)) for value in _fields(row)] for row in digest.rows
    ]
    content = {
        "glyphs": _GLYPHS,
        "meanings": meanings.VERDICTS,
        "noDevice": NO_DEVICE,
        "values": list(indices),
        "rows": rows,
    }
    text = json.dumps(content, separators=(",", ":"))
    # Nothing else can end a script element.
    return text.replace("<", "\\u003c")


def _fields(row: Row) -> tuple[object, ...]:
    """Return a row's values, in the order of FIELDS in data.js."""
    return (
        row.id.replace(row.case or _CASE, _CASE),
        row.suite,
        row.case,
        row.setup,
        row.standing,
        row.word,
        row.stage,
        row.message,
        first_line(row.main_line) if row.standing is not Standing.PASSED else None,
        row.excuse,
        # As text, since JavaScript would round a large one.
        str(row.seed),
        round(row.seconds * 100),
        row.operators,
        row.overload,
        row.left_on_cpu,
        row.program_bytes,
        row.cycles,
        row.error,
        row.error_map,
        row.repeat and row.repeat.replace(row.case or _CASE, _CASE),
        row.evidence,
        row.earlier_attempts,
        row.first_departure,
        row.memory,
        row.estimates,
    )
