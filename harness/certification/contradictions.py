"""Finds what contradicts a recorded pass: in the result's own fields, and in its program."""

import math
from collections.abc import Iterator, Mapping, Sequence

from harness.certification.must_pass import Listed
from harness.core.verdicts import Stage, Verdict
from harness.judging.bundle import Bundle
from harness.judging.judge import Judgement
from harness.programs.delegates import BACKEND_IDS, ETHOS_U, TOSA
from harness.programs.flatbuffer import FormatError
from harness.programs.program import Delegate, Program
from harness.programs.ptd import data_problems, read_data_file
from harness.programs.pte import read_program
from harness.results.result import Result

# The figures that mean the same under every list.
_LARGEST_ERRORS = ("max_steps", "max_abs", "max_share_of_bound")

_Errors = Mapping[str, Sequence[Mapping[str, float | None]]]


def contradictions(
    listed: Listed, result: Result, bundle: Bundle, *, in_profile: bool = False
) -> Iterator[str]:
    """Yield each reason why `result`, which is recorded as a pass, cannot be one.

    Under a profile, the program must delegate, but may do so to any back end.
    """
    yield from _field_contradictions(result)
    backend = None if in_profile else BACKEND_IDS[result.target.partition("_")[0]]
    if (backend or in_profile) and listed.requirements and result.delegates is not None:
        problem = listed.requirements.delegation_problem(result.delegates, result.left_on_cpu)
        if problem:
            yield f"it did not delegate what the list demands. {problem}"
    if result.program_bytes != len(bundle.program):
        yield f"its program has {len(bundle.program)} bytes, not {result.program_bytes}"
    try:
        program = read_program(bundle.program)
    except FormatError as error:
        yield f"its program.pte is no ExecuTorch program: {error}"
        return
    yield from _signature_contradictions(program, bundle)
    yield from _call_contradictions(program, result)
    for delegate in () if in_profile else program.delegate_calls():
        if delegate.backend == backend:
            yield from _setting_contradictions(delegate, result)
        else:
            yield f"its program calls {delegate.backend}, which is not {result.target}'s back end"
    yield from _data_contradictions(program, bundle)


def figure_contradictions(result: Result, judgement: Judgement) -> Iterator[str]:
    """Yield each largest error that `result` states otherwise than its outputs show."""
    for name in _LARGEST_ERRORS:
        stated, found = _largest(result.errors, name), _largest(judgement.errors, name)
        if not math.isclose(stated, found, rel_tol=1e-6):
            yield f"it states {stated:.3g} for {name}, and its outputs give {found:.3g}"


def _largest(errors: _Errors, name: str) -> float:
    figures = (output[name] for outputs in errors.values() for output in outputs if name in output)
    return max((math.inf if figure is None else figure for figure in figures), default=0.0)


def _field_contradictions(result: Result) -> Iterator[str]:
    if result.differs_from:
        yield f"its outputs differ from those of: {', '.join(result.differs_from)}"
    if result.stage is not Stage.COMPARE:
        yield f"it ended at the stage {result.stage}"
    if result.link is not None:
        yield f"it names a broken link: {result.link}"
    if result.error_map is not None:
        yield "it has a map of errors"
    if result.device_kind is None:
        yield "it does not say what kind of device ran it"
    if (observed := result.facts.get("target_did", Verdict.PASS)) != Verdict.PASS:
        yield f"its facts give the verdict {observed}"


def _signature_contradictions(program: Program, bundle: Bundle) -> Iterator[str]:
    for input_set in bundle.sets:
        if (method := program.methods.get(input_set.method)) is None:
            yield f"its program has no method '{input_set.method}'"
            continue
        for side, declared, values in (
            ("input", method.inputs, input_set.inputs),
            ("output", method.outputs, input_set.expected),
        ):
            if len(declared) != len(values):
                yield f"its program has {len(declared)} {side}s, and its bundle {len(values)}"
                continue
            for number, (own, value) in enumerate(zip(declared, values, strict=True)):
                if not own.admits(value.spec):
                    yield f"its program's {side} {number} is {own.spec}, not {value.spec}"


def _call_contradictions(program: Program, result: Result) -> Iterator[str]:
    calls = list(program.delegate_calls())
    if len(calls) != result.delegates:
        yield f"its program has {len(calls)} delegate calls, not {result.delegates}"
    if not all(call.blob_bytes for call in calls):
        yield "a delegate of its program is empty"
    # Names cannot be matched one to one, since to_executorch fuses operators and adds copies.
    if (kernels := sorted(program.work_on_cpu)) and not result.left_on_cpu:
        yield f"its program runs {kernels[0]} on the CPU, where the result says that nothing runs"


def _setting_contradictions(delegate: Delegate, result: Result) -> Iterator[str]:
    """Compare what a delegate was compiled for with the result's target and its settings."""
    family, _, precision = result.target.partition("_")
    for name, compiled in delegate.settings.items():
        if compiled.lower() != str(stated := result.settings.get(name)).lower():
            yield f"its program was compiled with the {name} {compiled}, not {stated}"
    if delegate.backend == ETHOS_U:
        if delegate.scratch_bytes is None:
            yield "a delegate of its program is no output of Vela's"
        # Its settings then come from the compile specs alone, which prove nothing.
        elif delegate.fast_scratch_bytes is None:
            yield "a command stream of its program cannot be read"
        if not delegate.settings.get("npu", "").startswith(f"ethos-{family}-"):
            yield f"its program was not compiled for an Ethos-{family.upper()}"
    if delegate.backend == TOSA and bool(delegate.arithmetic) != (precision == "int"):
        yield f"its program was compiled for another TOSA profile than {result.target}'s"


def _data_contradictions(program: Program, bundle: Bundle) -> Iterator[str]:
    try:
        files = {f"{name}.ptd": read_data_file(data) for name, data in bundle.data.items()}
    except FormatError as error:
        yield f"one of its .ptd files is no data file: {error}"
        return
    for problem in data_problems(program, files):
        yield f"its program's weights are not all there: {problem}"
