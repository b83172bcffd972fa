"""report.html: one file that asks the network for nothing.

The overview is plain HTML, which Jenkins shows even where it forbids scripts. The results travel
as data, and the script draws only those in view.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import jinja2

from harness.reports.digest import Digest, Pairs, Row
from harness.reports.standing import Standing
from harness.reports.text import headline

_GLYPHS = {
    Standing.FAILED: "✗",
    Standing.WAIVED: "W",
    Standing.EXPECTED: "!",
    Standing.PASSED: "✓",
    Standing.NOT_RUN: "?",
    Standing.UNSUPPORTED: "·",
}
_KINDS = {
    "hardware": "a physical board",
    "simulated": "a software model",
    "emulated": "not the vendor's model",
    "host": "the test machine's own CPU",
}
# Stands for the case's name within an id or a command, so that rows can share the rest.
_CASE = "\0"


class _DeviceLabel(NamedTuple):
    name: str
    kind: str | None


class _TargetLine(NamedTuple):
    name: str
    devices: list[_DeviceLabel]
    settings: list[str]
    counts: Counter[Standing]


def page(digest: Digest) -> Iterator[str]:
    """Yield report.html in pieces."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    devices: dict[_DeviceLabel, dict[Pairs, None]] = defaultdict(dict)
    for setup in digest.setups:
        if setup.device:
            devices[_DeviceLabel(setup.device, setup.kind)][setup.identity] = None
    waived = Counter(row.id for row in digest.rows if row.standing is Standing.WAIVED)
    waivers = defaultdict(list)
    for id, reason in digest.waivers.items():
        waivers[reason].append((id, waived[id]))
    return environment.get_template("page.html").generate(
        digest=digest,
        glyphs=_GLYPHS,
        kinds=_KINDS,
        devices=devices,
        targets=_target_lines(digest),
        seeds=sorted({row.seed for row in digest.rows}),
        waivers=waivers,
        data=_data(digest),
    )


def _target_lines(digest: Digest) -> list[_TargetLine]:
    lines: dict[str, _TargetLine] = {}
    for setup, counts in digest.setups.items():
        line = lines.setdefault(setup.target, _TargetLine(setup.target, [], [], Counter()))
        line.counts.update(counts)
        settings = " · ".join(value for _, value in setup.settings)
        if settings and settings not in line.settings:
            line.settings.append(settings)
        if setup.device and (setup.device, setup.kind) not in line.devices:
            line.devices.append(_DeviceLabel(setup.device, setup.kind))
    return [lines[name] for name in sorted(lines)]


def _data(digest: Digest) -> str:
    """Write the rows as JSON, each a list of indices into the distinct `values`."""
    indices: dict[object, int] = {}
    rows = [
        [indices.setdefault(value, len(indices)) for value in _fields(row)] for row in digest.rows
    ]
    content = {"glyphs": _GLYPHS, "values": list(indices), "rows": rows}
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
        headline(row.message) if row.standing is not Standing.PASSED else None,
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
    )
