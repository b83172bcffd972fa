"""Writes a failing graph as a file for suites/."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from harness.finding.attempts import ModelAttempt, TargetSetup
from harness.finding.graph_form.graph import Graph, GraphCall, Leaf
from harness.finding.graph_form.source import Source, literal, pinned
from harness.finding.graph_form.traits import has_wide_stride, traits
from harness.finding.loading.models import import_file
from harness.finding.loading.suite_cases import cases_in
from harness.finding.reproducers.files import write_source
from harness.finding.reproducers.script import cpu_allowance, through_etconform
from harness.finding.symptoms import Symptom
from harness.graphs.tensors import dtype_name

SEEDS = 3
_MOST_OPERATORS_IN_A_NAME = 3


def write_case(
    folder: Path, graph: Graph, failure: ModelAttempt, setup: TargetSetup
) -> tuple[Path, int]:
    """Write `graph` as a suite's file in `folder`, and run it with `SEEDS` seeds.

    A Case draws its own values. If those never fail, the file is a test with the values that do.

    Returns:
        The file, and the number of seeds with which its Case fails as `failure` did.
    """
    words = [*sorted(graph.operators)[:_MOST_OPERATORS_IN_A_NAME], *sorted(traits(graph))]
    name = re.sub(r"[^a-z0-9]+", "_", "_".join(words).lower()).strip("_")
    path = folder / f"test_{name}.py"
    docstring = f"Shrunk from a failure on {setup.target}: {failure.result.verdict}."
    source = Source(graph)
    body = f"test_{name} = suite([\n{textwrap.indent(_case(graph, failure, setup), '    ')},\n])\n"
    imports = ("", "from harness import Case, Input, suite")
    write_source(path, source.file(docstring, body, *imports), source)
    (case,) = cases_in(import_file(path), name)
    runs = [case.run(setup.target, replace(setup.settings, seed=seed)) for seed in range(SEEDS)]
    if failing := sum(map(Symptom.of(failure).shown_by, runs)):
        return path, failing

    test = textwrap.indent(through_etconform(graph, setup, failure.result), "    ")
    body = f"{source.factory()}\n\ndef test_{name}() -> None:\n{test}"
    write_source(path, source.file(docstring, body, "", "from harness import Tester"), source)
    return path, 0


def features(graph: Graph, setup: TargetSetup) -> set[str]:
    """Name what a target must offer to take `graph` as `setup` quantizes it, as suites do."""
    found = {f"dtype_{dtype_name(leaf.dtype)}" for leaf in graph.inputs} - {"dtype_float32"}
    if setup.per_channel is False:
        found.add("per_tensor_weights")
    if not setup.quantize and any(name.startswith("dequantize") for name in graph.operators):
        found.add("prequantized")
    values = pinned(graph).values()
    return found.union(graph.operators, *(_call_features(call, values) for call in graph.calls))


def _call_features(call: GraphCall, values: dict[str, Any]) -> Iterator[str]:
    arguments = call.arguments
    if call.family in ("conv1d", "conv2d") and values[arguments["weight"].name].shape[1] == 1:
        yield "one_channel_groups"
    if call.family == "conv_transpose2d" and "groups" in call.options:
        yield "grouped_transposed"
    if arguments.get("padding") == "same":
        yield "same_padding"
    if has_wide_stride(call) and {"padding", "dilation"} & set(call.options):
        yield "wide_stride"


def _case(graph: Graph, failure: ModelAttempt, setup: TargetSetup) -> str:
    lacks = setup.load_target().lacks
    options = {
        "needs": [name for name in sorted(features(graph, setup)) if lacks(name) is None],
        "per_channel": setup.per_channel,
        "rule": setup.rule,
        "on_cpu": cpu_allowance(setup, failure.result),
        "on_variants": setup.load_target().is_variant or None,
    }
    inputs = [_input(leaf) for leaf in graph.inputs]
    one_a_line = "".join(f"        {text},\n" for text in inputs)
    lines = [
        literal("_".join("x".join(map(str, leaf.shape)) or "scalar" for leaf in graph.inputs)),
        "Model",
        f"[{inputs[0]}]" if len(inputs) == 1 else f"[\n{one_a_line}    ]",
        *(f"{key}={literal(value)}" for key, value in options.items() if value not in (None, [])),
    ]
    if not setup.quantize:
        lines.append("stages=lambda chain: chain.export().to_edge().partition()")
    return "Case(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _input(leaf: Leaf) -> str:
    words = [literal(leaf.shape)]
    if leaf.dtype is not torch.float32:
        words.append(f"dtype={leaf.dtype}")
    if (leaf.low, leaf.high) != (-2, 3):
        words += [f"low={leaf.low}", f"high={leaf.high}"]
    if leaf.channels_last:
        words.append("channels_last=True")
    return f"Input({', '.join(words)})"
