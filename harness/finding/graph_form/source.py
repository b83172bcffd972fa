"""Writes a graph as Python. Every trial runs that source, so what is saved is what was tested."""

import dataclasses
import json
import math
import re
import textwrap
from typing import Any

import torch

from harness.finding.attempts import Model
from harness.finding.graph_form.graph import Graph, GraphCall, Leaf
from harness.graphs.fx import operator_name
from harness.graphs.tensors import leaves

DATA_FILE = "data.pt"
_LOAD_DATA = f'DATA = torch.load(Path(__file__).with_name("{DATA_FILE}"), weights_only=True)'
_MOST_LITERALS = 64
_WIDTH = 100


class _Expression(str):
    """Source that stands for itself among literals."""


class Source:
    """Writes the parts of a Python file for one graph.

    `model_class` is the text of its module. Tensors that are private or too large to write out
    collect in `data` as the parts are written, and must be saved beside the file.
    """

    def __init__(self, graph: Graph) -> None:
        self.data: dict[str, torch.Tensor] = {}
        self._graph = graph
        self._names = {leaf.name: leaf.name for leaf in graph.leaves if leaf.role == "input"}
        self._names |= {call.name: call.name for call in graph.calls}
        self.model_class = self._model_class()

    def file(self, docstring: str, body: str, *imports: str) -> str:
        """Return a whole file: `docstring`, torch's and further `imports`, the class, `body`."""
        code = f"{self.model_class}\n\n{body}"
        standard = [f"import {name}" for name in ("copy", "operator", "os") if _uses(code, name)]
        if "torch.ops.torchao." in code:
            imports = ("import torchao.quantization  # Registers its operators.", *imports)
        constants = ["aten = torch.ops.aten"]
        if self.data:
            standard.append("from pathlib import Path")
            constants.append(_LOAD_DATA)
        head = [
            f'"""{docstring}"""',
            "\n".join(standard),
            "\n".join(["import torch", *imports]),
            "\n".join(constants),
        ]
        return "\n\n".join(filter(None, head)) + f"\n\n\n{code}"

    def factory(self) -> str:
        """Write the function `example()`, in the form that `etconform check` takes."""
        graph = self._graph
        lines = [f"torch.manual_seed({graph.seed})", "model = Model().eval()"]
        lines += [f"{leaf.name} = {self._tensor(leaf)}" for leaf in graph.inputs]
        returned = (
            f"return model, {literal(tuple(_Expression(leaf.name) for leaf in graph.inputs))}"
        )
        if graph.sample_count > 1:
            lines.append("calibration = [")
            for number in range(1, graph.sample_count):
                one_set = tuple(_Expression(self._tensor(leaf, number)) for leaf in graph.inputs)
                lines.append(f"    {literal(one_set)},")
            lines.append("]")
            returned += ", calibration"
        return _block("def example():", [*lines, returned])

    def values(self, name: str, tensor: torch.Tensor, channels_last: bool) -> str:
        """Write an expression for `tensor`, laid out as `channels_last` says.

        If its values are private or many, they go into `data` under `name`.
        """
        plain = tensor.dtype in (torch.float32, torch.int64, torch.int32, torch.bool)
        if plain and 0 < tensor.numel() <= _MOST_LITERALS and not self._graph.has_stored_values:
            dtype = "" if tensor.dtype is torch.float32 else f", dtype={tensor.dtype}"
            text = f"torch.tensor({literal(tensor.tolist())}{dtype})"
        else:
            self.data[name] = tensor
            text = f"DATA[{literal(name)}].clone()"
        return _laid_out(text, channels_last)

    def _tensor(self, leaf: Leaf, sample: int = 0) -> str:
        if leaf.samples:
            name = f"{leaf.name}[{sample}]" if sample else leaf.name
            return self.values(name, leaf.samples[sample], leaf.channels_last)
        dtype = "" if leaf.dtype is torch.float32 else f", dtype={leaf.dtype}"
        if leaf.dtype.is_floating_point:
            text = f"torch.empty({leaf.shape}{dtype}).uniform_({leaf.low}, {leaf.high})"
        else:
            text = f"torch.randint({int(leaf.low)}, {int(leaf.high) + 1}, {leaf.shape}{dtype})"
        return _laid_out(text, leaf.channels_last)

    def _model_class(self) -> str:
        graph = self._graph
        state = []
        for leaf in graph.leaves:
            if leaf.role == "parameter" and leaf.dtype.is_floating_point:
                state.append(f"self.{leaf.name} = torch.nn.Parameter({self._tensor(leaf)})")
            elif leaf.role != "input":
                state.append(f"self.{leaf.name} = torch.nn.Buffer({self._tensor(leaf)})")
        inputs = "".join(f", {leaf.name}: torch.Tensor" for leaf in graph.inputs)
        returned = ", ".join(map(self._reference, graph.outputs))
        forward = [*map(self._statement, graph.calls), f"return {returned}"]
        methods = [_block(f"def forward(self{inputs}) -> object:", forward)]
        if state:
            methods.insert(0, _block("def __init__(self) -> None:", ["super().__init__()", *state]))
        return _block("class Model(torch.nn.Module):", ["\n".join(methods).rstrip()])

    def _reference(self, name: str) -> _Expression:
        return _Expression(self._names.get(name, f"self.{name}"))

    def _statement(self, call: GraphCall) -> str:
        args, kwargs = call.spelled(lambda ref: self._reference(ref.name))
        words = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in kwargs.items())]
        name = operator_name(call.operator)
        if not name.startswith(("aten.", "operator.")):
            name = f"torch.ops.{name}"
        head = f"{name}(" if call.for_effect else f"{call.name} = {name}("
        one_line = f"{head}{', '.join(words)})"
        return one_line if len(one_line) <= _WIDTH - 8 else f"{head}\n    {', '.join(words)}\n)"


def literal(value: Any) -> str:
    """Write `value` as a Python expression."""
    if isinstance(value, _Expression):
        return str(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def build(graph: Graph) -> Model:
    """Make a graph into a module with its inputs, by running the source that is written for it."""
    source = Source(graph)
    code = source.model_class + source.factory()
    names = {"DATA": source.data, "__name__": "etconform_generated"}
    exec(f"import operator, torch\naten = torch.ops.aten\n{code}", names)
    with torch.random.fork_rng(devices=[]):
        module, inputs, *calibration = names["example"]()  # type: ignore[operator]
    return Model(module, inputs, tuple(*calibration))


def pinned(graph: Graph) -> Graph:
    """Return `graph` with its drawn values stored, so that edits leave them alone."""
    if all(leaf.samples for leaf in graph.leaves):
        return graph
    model = build(graph)
    drawn = dict(zip((leaf.name for leaf in graph.inputs), leaves(model.inputs), strict=True))
    drawn |= model.module.state_dict()
    plain = {
        name: value.clone(memory_format=torch.contiguous_format) for name, value in drawn.items()
    }
    return graph.replacing(
        *(
            dataclasses.replace(leaf, samples=(plain[leaf.name],))
            for leaf in graph.leaves
            if not leaf.samples
        )
    )


def runs_eagerly(graph: Graph) -> bool:
    """Say whether plain PyTorch can run `graph`, which makes it worth lowering."""
    if not (graph.inputs and graph.calls and graph.outputs):
        return False
    try:
        model = build(graph)
        with torch.no_grad():
            model.module(*model.inputs)
    except Exception:
        return False
    return True


def _uses(code: str, module: str) -> bool:
    return re.search(rf"(?<![\w.]){module}\.", code) is not None


def _laid_out(text: str, channels_last: bool) -> str:
    return f"{text}.to(memory_format=torch.channels_last)" if channels_last else text


def _block(head: str, lines: list[str]) -> str:
    body = textwrap.indent("\n".join(lines), "    ")
    return f"{head}\n{body}\n"
