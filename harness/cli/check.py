"""`etconform check MODEL --target T`, and `etconform check PROGRAM.pte`."""

import argparse
import contextlib
import dataclasses
import functools
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.cli import EXIT_FINDING, EXIT_GOOD, finding
from harness.core.columns import print_labelled
from harness.core.errors import UsageError
from harness.core.progress import StageLog
from harness.finding.late_import import import_with_torch

if TYPE_CHECKING:
    from harness.finding.check_report import CheckReport
    from harness.results.recording import Evidence, Identity
    from harness.results.result import Result

_ONLY_FOR_A_MODEL = {
    "calibration": "--calibration",
    "no_quantize": "--no-quantize",
    "quantized_io": "--quantized-io",
    "layers": "--layers",
    "dataset": "--dataset",
}
_ONLY_FOR_A_PROGRAM = ("expected", "ptd", "method", "model", "fresh")


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Test your own model on one or more targets, or a .pte that you lowered yourself

    Exits 1 unless every target passes.
    """
    options = _parse(parser, argv)
    from harness.programs.files import is_program_file

    is_program = is_program_file(Path(options.subject))
    repeat = shlex.join(["etconform", "check", *argv]).encode(errors="backslashreplace").decode()
    results = _Results(options.subject, options.report, repeat)
    with _stdout_to_stderr() if options.json else contextlib.nullcontext():
        (_check_program if is_program else _check_model)(options, results)
        results.close()
    if options.json:
        documents = [result.model_dump_json(indent=2) for result in results.recorded]
        print(documents[0] if len(options.target) < 2 else "[" + ",\n".join(documents) + "]")
    return EXIT_GOOD if all(results.recorded) else EXIT_FINDING


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    add = parser.add_argument
    add("subject", metavar="MODEL", help="FILE.py:FACTORY or a .pt2; or a .pte or a .bpte")
    add("--target", metavar="NAME", action="append", default=[], help="repeatable")
    finding.add_model_options(parser)
    add("--quantized-io", action="store_true", help="integer inputs and outputs, as in firmware")
    files: dict[str, Any] = {"metavar": "FILE", "type": Path, "nargs": "+", "action": "extend"}
    add("--dataset", default=[], help="held-out samples, to measure top-1 agreement on", **files)
    add("--no-locate", action="store_true", help="do not look for a mismatch's first operator")
    add("--json", action="store_true", help="print the result as JSON, and all else on stderr")
    add("--report", metavar="DIR", type=Path, help="for the results, reports and failures")
    finding.add_run_options(parser)
    add = parser.add_argument_group(
        "for a .pte or a .bpte, which names its own target"
    ).add_argument
    add("--expected", default=[], help="the outputs for --inputs; in order", **files)
    add("--model", metavar="MODEL", help="the module, in place of --expected")
    add("--ptd", default=[], help="the program's data files", **files)
    add("--method", metavar="NAME", action="append", default=[], help="for all calls, or for each")
    add("--fresh", action="store_true", help="load a program with state again for each call")
    return parser.parse_args(argv)


class _Results:
    """Names the command's results, keeps them, and writes them to `--report`."""

    def __init__(self, subject: str, folder: Path | None, repeat: str) -> None:
        self._subject = subject.encode(errors="backslashreplace").decode()
        self._folder, self._repeat = folder, repeat
        self._report: CheckReport | None = None
        self.recorded: list[Result] = []

    def identity(self, target: str) -> "Identity":
        from harness.results.recording import Identity

        case = Path(self._subject).name
        return Identity(f"{case}-{target}", "check", case)

    def expect(self, targets: list[str]) -> None:
        """Claim the report's folder, so that a bad one is refused before the work is done."""
        from harness.finding.check_report import CheckReport

        if self._folder is not None:
            self._report = CheckReport(self._folder, self._subject, targets)

    def add(self, result: "Result", evidence: "Evidence") -> None:
        names = dataclasses.asdict(self.identity(result.target))
        result = result.model_copy(update={**names, "repeat": self._repeat})
        if (bundle := evidence.bundle) is not None:
            provenance = dataclasses.replace(bundle.provenance, **names)
            bundle = dataclasses.replace(bundle, provenance=provenance)
            evidence = dataclasses.replace(evidence, bundle=bundle)
        self.recorded.append(self._report.add(result, evidence) if self._report else result)

    def close(self) -> None:
        if self._report:
            self._report.close()


def _check_model(options: argparse.Namespace, results: _Results) -> None:
    if given := [name for name in _ONLY_FOR_A_PROGRAM if vars(options)[name]]:
        raise UsageError(f"--{given[0]} is for a .pte or a .bpte, and {options.subject} is neither")
    if not options.target:
        raise UsageError("Add --target, with the target to lower the model for")
    stages = StageLog()
    setups = finding.setups_for(options.target, options)
    results.expect([setup.target for setup in setups])
    stages.show(options.subject, "loading")
    loaded = finding.load_model(options.subject, options)
    if options.quantized_io:
        loaded = loaded.with_options(quantized_io=True)
    locate = not options.no_locate
    # Bisection adds nothing to the result.
    bisects = locate and not options.json
    import_with_torch("check").check(loaded, setups, locate, bisects, stages.show, results.add)


def _check_program(options: argparse.Namespace, results: _Results) -> None:
    from harness.core.verdicts import Stage
    from harness.finding.result_text import print_result
    from harness.finding.shipped.check import ProgramRequest, load_with_data, prepare, run_program
    from harness.finding.shipped.targets import place
    from harness.judging.rules import rule_to_choose

    given = [flag for name, flag in _ONLY_FOR_A_MODEL.items() if vars(options)[name]]
    given += ["--per-channel or --per-tensor"] * (options.per_channel is not None)
    given += ["--on-cpu"] * bool({*options.on_cpu} - {"any"})
    if given:
        raise UsageError(f"{options.subject} is lowered already. Leave out {given[0]}")
    settings, rule = (
        finding.settings_from(options),
        options.rule and rule_to_choose(options.rule).name,
    )
    file = load_with_data(Path(options.subject), options.ptd)
    placements = [place(file, name, settings) for name in dict.fromkeys(options.target or [None])]
    results.expect([placement.target.name for placement in placements])
    request = ProgramRequest(
        options.inputs, options.expected, options.model, options.method, rule, options.fresh
    )
    stages = StageLog()
    for placement in placements:
        target = placement.target.name
        if options.on_cpu:
            placement = dataclasses.replace(placement, delegation_problem=None)
        on_stage = functools.partial(stages.show, target)
        prepared = prepare(file, request, placement, results.identity(target), settings, on_stage)
        on_stage(Stage.RUN)
        result, evidence = run_program(file, prepared, placement, settings.deadline)
        print_result(result, with_partition=False)
        print_labelled(
            "Compiled for", filter(None, [", ".join(map(str, result.settings.values()))])
        )
        results.add(result, evidence)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep stdout clear of all that is printed, even by a model's native code."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
