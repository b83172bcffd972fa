"""Obtains Vela's estimates and its debug database, without changing the program.

Asking for the database through the compile spec would put the flag into the .pte. So Vela compiles
each delegate's TOSA graph a second time, in a child process, and its figures are used only if it
makes the same command stream again.
"""

import contextlib
import csv
import functools
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from harness.core.isolation import Worker
from harness.core.verdicts import Failure
from harness.interfaces.backend import Estimates
from harness.targets.devices.ethosu_departure import NpuOperation
from harness.targets.devices.tosa_graph import operator_outputs

# The lowering process has the user's deadline, and this child ends with it.
_DEADLINE = 86_400.0
_TOTALS = {
    "cycles": "cycles_total",
    "npu_cycles": "cycles_npu",
    "macs": "nn_macs",
    "sram_traffic_bytes": "sram_total_bytes",
    "flash_traffic_bytes": "off_chip_flash_total_bytes",
    "dram_traffic_bytes": "dram_total_bytes",
}


@dataclass(frozen=True)
class VelaRun:
    """What Vela was given for one delegate, and the command stream that it made."""

    graph: bytes
    flags: Sequence[str]
    stream: bytes


@dataclass(frozen=True)
class VelaReport:
    """Vela's account of one delegate.

    Attributes:
        totals: The estimates for one call.
        operations: What it scheduled, in the order of execution.
    """

    totals: Mapping[str, float]
    operations: tuple[NpuOperation, ...]


def vela_reports(runs: Sequence[VelaRun]) -> list[VelaReport] | None:
    """Return Vela's account of each of `runs`, or None if it does not make the same streams."""
    with (
        tempfile.TemporaryDirectory(prefix="etconform-vela-") as folder,
        contextlib.closing(Worker("Vela", runs)) as worker,
    ):
        try:
            return worker.call(functools.partial(_compile_again, Path(folder)), _DEADLINE)
        except Failure:
            return None


def summed(delegates: Iterable[tuple[VelaReport, Mapping[str, str]]]) -> Estimates:
    """Add up the reports of `delegates`, each of which comes with its tensors' modules."""
    totals, by_module = Counter[str](), Counter[str]()
    for report, modules in delegates:
        totals.update(report.totals)
        for operation in report.operations:
            by_module[modules.get(operation.source, "")] += operation.cycles
    return Estimates(
        {name: n for name, n in totals.items() if n or name == "cycles"}, {**by_module}
    )


def _compile_again(folder: Path, runs: Sequence[VelaRun]) -> list[VelaReport] | None:
    from ethosu.vela import vela

    reports = []
    for number, run in enumerate(runs):
        (output := folder / str(number)).mkdir()
        (graph := output / "out.tosa").write_bytes(run.graph)
        try:
            vela.main([*run.flags, "--enable-debug-db", f"--output-dir={output}", str(graph)])
            with np.load(output / "out_vela.npz") as compiled:
                if compiled["cmd_data"].tobytes() != run.stream:
                    return None
            reports.append(VelaReport(_totals(output), _operations(output, run.graph)))
        # The program is made by now, so nothing that goes wrong here may fail the case.
        except Exception:
            return None
    return reports


def _totals(output: Path) -> dict[str, float]:
    (summary,) = output.glob("out_summary_*.csv")
    (row,) = csv.DictReader(summary.read_text().splitlines())
    totals = {name: round(float(row[column])) for name, column in _TOTALS.items()}
    return {**totals, "milliseconds": 1000 * float(row["inference_time"])}


def _operations(output: Path, graph: bytes) -> tuple[NpuOperation, ...]:
    tables = {
        table.get("name"): list(csv.DictReader((table.text or "").strip().splitlines()))
        for table in ElementTree.parse(output / "out_debug.xml").getroot()
    }
    results = operator_outputs(graph)
    sources = {row["id"]: results.get(int(row["ext_key"])) for row in tables["source"]}
    offsets: dict[str, list[int]] = {}
    for row in tables.get("queue", ()):
        offsets.setdefault(row["scheduled_id"], []).append(int(row["offset"]))
    return tuple(
        NpuOperation(
            kind=row["operator"],
            source=sources.get(row["source_id"]) or row["name"],
            result=row["name"],
            offsets=tuple(offsets.get(row["id"], ())),
            cycles=int(row["op_cycles"]),
        )
        for row in tables.get("perf", ())
    )
