"""Runs a shipped program on its target, and judges it through the one engine."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.revisions import revisions
from harness.core.settings import Settings
from harness.core.toolchain import toolchain
from harness.core.verdicts import Stage
from harness.finding.late_import import import_with_torch
from harness.finding.shipped.bundles import Prepared, bundle_from_calls, bundle_from_module
from harness.finding.shipped.calls import bundled_calls, calls_from_files, method_named
from harness.finding.shipped.targets import Placement
from harness.judging.bundle import Provenance
from harness.judging.requirements import tally
from harness.programs.files import ProgramFile, load_program
from harness.programs.program import Arithmetic
from harness.results.recording import Evidence, Identity
from harness.results.result import Result
from harness.running.engine import run_bundle


@dataclass(frozen=True)
class ProgramRequest:
    """What a program is run on, and what it is held to.

    Attributes:
        inputs: Files of inputs.
        expected: Files of expected outputs. With none, `model` or the bundled cases give them.
        model: The module, as `FILE.py:NAME` or a .pt2.
        methods: The method of all calls, or of each.
        rule: The name of a rule, in place of the automatic choice.
        fresh: Whether a program with state is loaded again for each call.
    """

    inputs: Sequence[Path] = ()
    expected: Sequence[Path] = ()
    model: str | None = None
    methods: Sequence[str] = ()
    rule: str | None = None
    fresh: bool = False


def load_with_data(path: Path, data_paths: Sequence[Path]) -> ProgramFile:
    """Open a program. Raises UsageError unless the .ptd files are those that it needs."""
    file = load_program(path, data_paths)
    if problems := file.data_problems():
        beside = ", ".join(map(str, sorted(path.parent.glob("*.ptd"))[:3]))
        hint = f" Beside it is: {beside}" if beside and not data_paths else ""
        raise UsageError(
            f"{path} keeps its weights in a .ptd file, and {problems[0]}. "
            f"Give --ptd with the file that was exported with it.{hint}".removesuffix(".")
        )
    needed = file.program.needed_data.keys()
    for data_file in file.data_files:
        if needed.isdisjoint(data_file.entries) and file.program.is_fully_read:
            raise UsageError(f"{path} needs nothing from {data_file.path}. Leave that file out")
    return file


def prepare(
    file: ProgramFile,
    request: ProgramRequest,
    placement: Placement,
    identity: Identity,
    settings: Settings,
    on_stage: Callable[[str], None],
) -> Prepared:
    """Make the bundle that `request` asks for. Raises UsageError for a fault in a file."""
    provenance = Provenance(
        **dataclasses.asdict(identity),
        target=placement.target.name,
        seed=settings.seed,
        settings=placement.settings,
        toolchain=toolchain(),
        revisions=revisions(),
    )
    if request.model is not None:
        return _from_module(file, request, request.model, provenance, settings, on_stage)
    if request.expected:
        calls = calls_from_files(file, request.methods, request.inputs, request.expected)
    elif file.cases is not None and not request.inputs:
        calls = bundled_calls(file, request.methods)
    else:
        raise UsageError(
            f"There is nothing to compare the outputs of {file.path} with. "
            "Give --inputs and --expected, or the module as --model FILE.py:NAME"
        )
    return bundle_from_calls(file, calls, provenance, request.rule, fresh=request.fresh)


def run_program(
    file: ProgramFile, prepared: Prepared, placement: Placement, deadline: float
) -> tuple[Result, Evidence]:
    """Run and judge a prepared program. The result also records what was read from it."""
    program = file.program
    bundle = dataclasses.replace(prepared.bundle, delegation_problem=placement.delegation_problem)
    (outcome,) = run_bundle(bundle, [placement.device], deadline)
    delegates = sum(1 for _ in program.delegate_calls())
    work = program.work_on_cpu
    notes = list(prepared.notes)
    if delegates and work:
        notes.append(f"Beside its delegates, the program computes on the CPU: {tally(work)}.")
    read = {"delegates": delegates, "left_on_cpu": work}
    earlier = [attempt.to_result(bundle.provenance, **read) for attempt in outcome.earlier]
    message = "\n".join([outcome.message, *notes])
    result = outcome.to_result(bundle.provenance, message=message, earlier_attempts=earlier, **read)
    return result, outcome.evidence


def _from_module(
    file: ProgramFile,
    request: ProgramRequest,
    name: str,
    provenance: Provenance,
    settings: Settings,
    on_stage: Callable[[str], None],
) -> Prepared:
    if request.expected or request.fresh or request.methods[1:]:
        raise UsageError(
            "With --model, the module gives the expected outputs, and its factory gives any "
            "`calls`. Leave out --expected, --fresh and any second --method"
        )
    program = file.program
    method = method_named(file, request.methods[0] if request.methods else None)
    on_stage("loading the module")
    models, references = map(import_with_torch, ("loading.models", "shipped.module_references"))
    only = method if request.methods or method != "forward" else None
    loaded = models.load_model(name, request.inputs, (), settings.seed, only)
    arithmetic = {kind for call in program.delegate_calls() for kind in call.arithmetic}
    step = references.RunModule(
        program.is_quantized or provenance.target.endswith("_int8"),
        Arithmetic.FLOAT16 in arithmetic,
        Arithmetic.DYNAMIC in arithmetic,
    )
    on_stage(Stage.REFERENCE)
    setup = import_with_torch("attempts").TargetSetup(
        provenance.target, settings, rule=request.rule
    )
    outputs = references.run_module(loaded.model, setup, step)
    if outputs.is_quantized and not step.quantized and program.is_fully_read:
        raise UsageError(
            f"{name} is quantized, and {file.path} is not. "
            "Name the module that it was exported from"
        )
    return bundle_from_module(file, outputs, method, provenance, request.rule)
