"""Traces a failed run on an Ethos-U to a module, by running it again beside its TOSA graphs."""

import contextlib
import functools
import importlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fvp.ethosu import EmulatorError
from harness.core.isolation import Worker
from harness.core.values import Array, Values
from harness.core.verdicts import Failure
from harness.interfaces.backend import Trace, Tracer
from harness.interfaces.device import Job
from harness.targets.devices import tosa_graph
from harness.targets.devices.ethosu_delegate import EmulatedNpu
from harness.targets.devices.ethosu_departure import NpuOperation, find_departure
from harness.targets.devices.host import run_on_host
from harness.targets.devices.tosa_reference import evaluate_graph
from harness.targets.runner.client import DelegateCall

_MOST_NAMED = 5


@dataclass(frozen=True)
class DelegateMap:
    """What leads from a delegate's commands to the user's modules.

    Attributes:
        graph: Its TOSA graph.
        operations: What Vela made of that.
        modules: The module path of each of the graph's tensors.
    """

    graph: bytes
    operations: Sequence[NpuOperation]
    modules: Mapping[str, str]


@dataclass(frozen=True)
class _Finding:
    """What went wrong on the emulator. `module` is None if no one module can be named."""

    module: str | None
    sentence: str
    is_refusal: bool = False


class EthosUTracer(Tracer):
    """Traces the failures of a program whose delegates `maps` describes, by their blobs."""

    def __init__(self, maps: Mapping[bytes, DelegateMap]) -> None:
        self._maps = maps

    def trace(self, job: Job, output_sets: Sequence[Values] | None, is_emulated: bool) -> Trace:
        """Run `job` on the emulator, and say what that shows of the device's failure."""
        finding, emulated = self._emulate(job)
        if finding is None:
            if output_sets is None or emulated is None:
                return Trace(None, "")
            return Trace(
                None,
                "No layer can be named, since the emulator runs the same command streams to the "
                "TOSA graph's values. So the fault lies in the device, its firmware or its CPU "
                "kernels, or in something that the emulator does not model.",
            )
        if output_sets is None:
            is_same = finding.is_refusal and is_emulated
        else:
            is_same = _bytes(output_sets) == _bytes(emulated or ())
        lines = [finding.sentence]
        if not is_same:
            lines.append(
                "The device does not fail in the same way, so its fault may lie elsewhere."
            )
        elif not is_emulated:
            lines.append(
                "The device returns the same wrong bytes as the emulator, so the fault is in the "
                "command stream."
            )
        return Trace(finding.module if is_same else None, " ".join(lines))

    def _emulate(self, job: Job) -> tuple[_Finding | None, tuple[Values, ...] | None]:
        """Return the first finding, and the emulator's outputs if it ran to the end."""
        importlib.import_module("tosa_reference_model")
        findings: list[_Finding] = []
        npus: list[_WatchedNpu] = []
        for number in range(len(job.input_sets)):
            continues = npus and job.calls and job.calls[number].continues
            npus.append(npus[-1] if continues else _WatchedNpu(job.seed, self._maps))

        def handle(number: int, call: DelegateCall) -> Sequence[bytes]:
            action = functools.partial(_run, number, call, not findings)
            outputs, finding = worker.call(action, job.deadline)
            findings.extend(filter(None, [finding]))
            if isinstance(outputs, Failure):
                raise outputs
            return outputs

        emulated = None
        handlers = [functools.partial(handle, number) for number in range(len(npus))]
        with contextlib.closing(Worker("The tracer", npus)) as worker, contextlib.suppress(Failure):
            emulated = run_on_host(job, handlers).output_sets
        return next(iter(findings), None), emulated


class _WatchedNpu:
    """An emulated NPU that keeps the feature maps of its latest call."""

    def __init__(self, seed: int, maps: Mapping[bytes, DelegateMap]) -> None:
        self._maps = maps
        self._stored: dict[int, list[Array]] = defaultdict(list)
        self._npu = EmulatedNpu(seed, observe=lambda at, values: self._stored[at].append(values))

    def run(
        self, call: DelegateCall, compares: bool
    ) -> tuple[Sequence[bytes] | Failure, _Finding | None]:
        """Execute `call`. Return its outputs or its failure, and where it goes wrong if it does."""
        self._stored.clear()
        known = self._maps[call.blob]
        try:
            outputs = self._npu(call)
        except Failure as failure:
            error = failure.__cause__
            offset = error.offset if isinstance(error, EmulatorError) else None
            return failure, None if offset is None else _refusal(known, offset)
        return outputs, self._departure(known, call, outputs) if compares else None

    def _departure(
        self, known: DelegateMap, call: DelegateCall, outputs: Sequence[bytes]
    ) -> _Finding | None:
        graph, inputs = known.graph, call.arguments[: -len(outputs)]
        pairs = zip(outputs, evaluate_graph(graph, inputs), strict=True)
        differs = [got != wanted.tobytes() for got, wanted in pairs]
        if not any(differs):
            return None
        results = {operation.result for operation in known.operations}
        sources = tosa_graph.tensor_sources(graph)
        names = sorted(results & sources.keys() & tosa_graph.narrow_tensors(graph))
        inner = evaluate_graph(tosa_graph.with_outputs(graph, names), inputs) if names else []
        found = find_departure(
            tosa_graph.output_names(graph)[differs.index(True)],
            sources,
            known.operations,
            self._stored,
            dict(zip(names, inner, strict=True)),
        )
        modules = [known.modules[name] for name in found.tensors if name in known.modules]
        if (operation := found.operation) is None:
            sentence = (
                "On the emulator, every operation that can be compared with the TOSA graph is "
                "right, and a delegate's output is wrong. So it is copied wrongly, overwritten, or "
                "read from the wrong place"
            )
            if not modules:
                return _Finding(None, f"{sentence}.")
            return _Finding(modules[-1], f"{sentence}. It comes from {_named(modules[-1])}.")
        module = known.modules.get(operation.source)
        sentence = (
            f"On the emulator, the values first depart from the TOSA graph in the {operation.kind} "
            f"of {_named(module)}, near offset {operation.offsets[0]:#06x}."
        )
        if others := [_named(other) for other in dict.fromkeys(modules) if other != module]:
            sentence += (
                f" The same tensor also holds the work of {', '.join(others[-_MOST_NAMED:])}."
            )
        return _Finding(module, sentence)


def _run(
    number: int, call: DelegateCall, compares: bool, npus: Sequence[_WatchedNpu]
) -> tuple[Sequence[bytes] | Failure, _Finding | None]:
    return npus[number].run(call, compares)


def _refusal(known: DelegateMap, offset: int) -> _Finding | None:
    """Name the operation that the command at `offset` starts, or else the next one."""
    later = [(at, own) for own in known.operations for at in own.offsets if at >= offset]
    if not later:
        return None
    at, operation = min(later, key=lambda pair: pair[0])
    module = known.modules.get(operation.source)
    place = f"the {operation.kind} of {_named(module)}"
    sentence = f"The emulator refuses the command at offset {offset:#06x}, which"
    if at == offset:
        return _Finding(module, f"{sentence} is {place}.", is_refusal=True)
    # It may be a transfer that fetches the weights of a later operation.
    return _Finding(None, f"{sentence} comes just before {place}.", is_refusal=True)


def _named(module: str | None) -> str:
    if module is None:
        return "an unknown module"
    return f"the module {module}" if module else "the model's own code"


def _bytes(output_sets: Sequence[Values]) -> list[list[bytes]]:
    return [[value.data for value in values] for values in output_sets]
