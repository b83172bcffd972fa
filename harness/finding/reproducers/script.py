"""Writes a reproducer that needs only torch and ExecuTorch, wherever the device allows."""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from harness.core.settings import Settings
from harness.core.values import Array, Value
from harness.core.verdicts import Link, Stage, Verdict
from harness.finding.attempts import ModelAttempt, TargetSetup
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.source import Source, literal
from harness.finding.symptoms import Symptom
from harness.interfaces.device import DeviceKind
from harness.judging.bundle import Bundle, Reference
from harness.judging.compare import widened
from harness.judging.rules import QuantizedRule, rule_named
from harness.results.result import Result

LAB_VARIABLE = "ETCONFORM_LAB"

_IMPORT = re.compile(r"^(?:from|import) .*", re.MULTILINE)
# Each under a word that shows a script to need it.
_IMPORTS = {
    "to_executorch().buffer": "import executorch.kernels.quantized  # Registers its kernels.",
    "to_edge_transform": "from executorch.exir import to_edge_transform_and_lower",
    "Runtime.": "from executorch.runtime import Runtime",
    "tree_leaves": "from torch.utils._pytree import tree_leaves",
    "_pt2e": "from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e",
}
_QUANTIZE = """\
exported = torch.export.export(copy.deepcopy(model), inputs)
prepared = prepare_pt2e(exported.module(check_guards=False), quantizer)
for sample in {samples}:
    prepared(*copy.deepcopy(sample))
model = convert_pt2e(prepared)
"""
_LOWER = """\
exported = torch.export.export(copy.deepcopy(model), inputs)
edge = to_edge_transform_and_lower(exported, partitioner=[partitioner])
program = copy.deepcopy(edge).to_executorch().buffer
try:
    with open("model.pte", "xb") as file:
        file.write(program)
except FileExistsError:
    print("model.pte is there already, so this program is not saved")
"""
_DELEGATION = """\
calls = " ".join(str(node.target) for node in edge.exported_program().graph.nodes)
assert "executorch_call_delegate" in calls, "Nothing was delegated"
for name in {left}:
    assert name not in calls, f"Left on the CPU: {{name}}"
"""
_RUN_ON_HOST = """\
loaded = Runtime.get().load_program(program)
outputs = loaded.load_method("forward").execute(copy.deepcopy(inputs))
"""
_RUN_BY_BACKEND = "outputs = tree_leaves(run(edge, copy.deepcopy(inputs)))\n"
_COMPARE = """\
expected = tree_leaves(model(*inputs))
for got, wanted, tolerance in zip(outputs[-len(expected) :], expected, {tolerances}):
    print(f"Got:\\n{{got}}\\nExpected:\\n{{wanted}}")
    torch.testing.assert_close(got, wanted, atol=tolerance, rtol=0, equal_nan=True)
"""
_TRACK = """\
for got, wanted in zip(tree_leaves(model(*inputs)), tree_leaves(example()[0](*inputs))):
    noise = (got.double() - wanted).norm() / wanted.double().norm()
    assert noise <= {limit}, f"The quantized graph is off by {{noise:.1%}} of the signal"
"""
_REMAINING_STAGES = """\
tester.export().to_edge().partition().to_executorch().run_method_and_compare_outputs()
"""
_NEEDS_ETCONFORM = """\
# Only this needs etconform, which has the device.
from harness import Tester
"""


@dataclass(frozen=True)
class Script:
    """A reproducer's text, with the `source` that holds the data which it reads."""

    text: str
    source: Source
    needs_etconform: bool


def make_script(graph: Graph, failure: ModelAttempt, setup: TargetSetup) -> Script:
    """Write a script that lowers `graph` for the target, and raises while `failure` persists."""
    result, source = failure.result, Source(graph)
    backend = setup.load_target().load_backend()
    set_up = backend.source(setup.per_channel) if backend.delegates else ""
    steps, last = [], None
    if set_up is not None:
        samples = "calibration" if graph.sample_count > 1 else "[inputs]"
        last = _last_steps(graph, failure, setup, source, backend_runs="def run(" in set_up)
        steps.append(_start(graph))
        if setup.quantize and "quantizer = " in set_up:
            steps.append(_QUANTIZE.format(samples=samples))
        steps += last or [_LOWER]
    if last is None:
        steps += [_NEEDS_ETCONFORM, through_etconform(graph, setup, result)]
    body = textwrap.indent("\n".join(steps), "    ")
    if not backend.delegates:
        body = body.replace(", partitioner=[partitioner]", "")
    imports = {line for word, line in _IMPORTS.items() if word in body}
    imports.update(re.findall(_IMPORT, set_up or ""))
    parts = [
        source.factory(),
        re.sub(_IMPORT, "", set_up or "").lstrip(),
        f"def main():\n{body}",
        'if __name__ == "__main__":\n    main()\n',
    ]
    text = source.file(
        f"Fails while the defect is there. On {setup.target} the verdict is {result.verdict}.",
        "\n\n".join(filter(None, parts)),
        *sorted(imports, key=lambda line: (line.startswith("from"), line)),
    )
    return Script(text, source, needs_etconform=last is None)


def reproduces(path: Path, result: Result, settings: Settings) -> bool:
    """Run the script `path` in a folder of its own, and say whether it fails as `result` did.

    `settings` gives it the lab file and the deadline.
    """
    lab = {LAB_VARIABLE: str(settings.lab.resolve())} if settings.lab else {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [sys.executable, path.resolve()],
                cwd=folder,
                env=os.environ | lab,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=3 * settings.deadline,
            )
        except subprocess.TimeoutExpired:
            return result.verdict is Verdict.TIMEOUT
    if done.returncode == 0 or f"VerdictError: {result.verdict} " in done.stderr:
        return done.returncode != 0
    if result.verdict in (Verdict.MISMATCH, Verdict.NOT_DELEGATED):
        return "\nAssertionError: " in done.stderr
    if result.verdict is Verdict.LOWERING_ERROR:
        return result.message.partition("\n")[0] in done.stderr
    if result.verdict is Verdict.CRASH:
        return done.returncode < 0
    in_runtime = re.search(r"load_program|load_method|\.execute\(|run\(edge", done.stderr)
    return result.verdict is Verdict.RUNTIME_ERROR and bool(in_runtime or done.returncode < 0)


def _last_steps(
    graph: Graph, failure: ModelAttempt, setup: TargetSetup, source: Source, backend_runs: bool
) -> list[str] | None:
    """Write what follows quantization, or return None if that needs one of etconform's devices."""
    result, bundle = failure.result, failure.evidence.bundle
    if result.verdict is Verdict.NOT_DELEGATED:
        left = list(Symptom.of(failure).left_on_cpu)
        return [_LOWER, _DELEGATION.format(left=literal(left))]
    if result.stage not in (Stage.REFERENCE, Stage.RUN, Stage.COMPARE):
        return [_LOWER]
    if result.link == Link.QUANTIZED_GRAPH:
        limit = min(rule_named(name).max_quantization_noise for name in result.rules)
        return [_TRACK.format(limit=limit)]
    if bundle is None or not (backend_runs or _python_runtime_serves(setup, result, bundle)):
        return None
    # A sound program departs from eager PyTorch there, so only etconform's reference will do.
    if result.verdict is Verdict.MISMATCH and "torch.ops.torchao." in source.model_class:
        return None
    number = failure.evidence.input_set
    steps = [_LOWER]
    if number:
        texts = [
            source.values(f"run_{leaf.name}", _tensor(value), leaf.channels_last)
            for leaf, value in zip(graph.inputs, bundle.sets[number].inputs, strict=True)
        ]
        steps.append(f"# It shows on these values.\ninputs = ({', '.join(texts)},)\n")
    steps.append(_RUN_BY_BACKEND if backend_runs else _RUN_ON_HOST)
    tolerances = _tolerances(bundle, number, failure)[-len(graph.outputs) :]
    text = literal(tolerances)
    if graph.has_stored_values:
        # They are computed from those values.
        text = f"{source.values('run_tolerances', torch.tensor(tolerances), False)}.tolist()"
    return [*steps, _COMPARE.format(tolerances=text)]


def _python_runtime_serves(setup: TargetSetup, result: Result, bundle: Bundle) -> bool:
    """Say whether ExecuTorch's Python runtime can stand in for the device of `result`."""
    devices = (device for device in setup.load_target().devices if device.name == result.device)
    return result.device_kind is DeviceKind.HOST and all(
        device.runs_like_python_runtime(bundle.program) for device in devices
    )


def _tolerances(bundle: Bundle, number: int, failure: ModelAttempt) -> list[float]:
    """Return the most that each output's rule lets one element be off.

    Where that passes every element, the rule broke on their mean or their number, which a
    script this short does not judge. It then allows no step, or half of the largest error.
    """
    one_set = bundle.sets[number]
    allowed = []
    for index, output in enumerate(bundle.rules):
        rule = rule_named(output.name)
        bounds = one_set.references.get(Reference.BOUND)
        if isinstance(rule, QuantizedRule) and output.grid:
            allowed.append((rule.max_steps + 0.5) * output.grid.scale)
        else:
            allowed.append(_largest(widened(bounds[index])) if bounds else 0.0)
    outputs = failure.evidence.output_sets
    pairs = list(zip(outputs[number], one_set.expected, strict=False)) if outputs else []
    if pairs and all(got.spec.shape == wanted.spec.shape for got, wanted in pairs):
        with np.errstate(invalid="ignore"):
            errors = [_largest(widened(got) - widened(wanted)) for got, wanted in pairs]
        if all(error <= most for error, most in zip(errors, allowed, strict=False)):
            allowed = [error / 2 or most for error, most in zip(errors, allowed, strict=False)]
    return [float(f"{most:.3g}") for most in allowed]


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _tensor(value: Value) -> torch.Tensor:
    dtype = getattr(torch, value.spec.dtype)
    data = np.frombuffer(value.array.tobytes(), np.uint8).copy()
    return torch.from_numpy(data).view(dtype).reshape(value.spec.shape)


def _tester_options(setup: TargetSetup, result: Result) -> str:
    """Write the Tester's arguments that follow the model and its inputs."""
    settings = setup.settings
    options = {
        "rule": setup.rule,
        "on_cpu": cpu_allowance(setup, result),
        "device": next(iter(settings.devices), None),
        "seed": settings.seed,
    }
    words = [literal(setup.target), *(f"{k}={literal(v)}" for k, v in options.items() if v)]
    if settings.lab:
        # Its path is private. Without it the script must stop, and not test another set-up.
        words.append(f'lab=os.environ["{LAB_VARIABLE}"]')
    return ", ".join(words)


def cpu_allowance(setup: TargetSetup, result: Result) -> list[str]:
    """Name the operators that must be allowed on the CPU for the failure to be reached."""
    reached = result.verdict is not Verdict.NOT_DELEGATED and result.delegates
    return sorted({*setup.on_cpu, *(result.left_on_cpu if reached else ())})


def through_etconform(graph: Graph, setup: TargetSetup, result: Result) -> str:
    """Write statements that take `example()` through the Tester."""
    options = ["calibration=calibration"] if graph.sample_count > 1 else []
    if setup.per_channel is not None:
        options.append(f"per_channel={setup.per_channel}")
    text = f"{_start(graph)}tester = Tester(model, inputs, {_tester_options(setup, result)})\n"
    if setup.quantize:
        text += f"tester.quantize({', '.join(options)})\n"
    return text + _REMAINING_STAGES


def _start(graph: Graph) -> str:
    return f"model, inputs{', calibration' if graph.sample_count > 1 else ''} = example()\n"
