"""Runs Samsung's quantizer and passes without its SDK, and makes their result executable.

After the passes a graph cannot run as it is: each node's quantization is in `quantize_attrs`, and
a fused activation in `activation`. `Annotated` applies those as the NPU's compiler would.
"""

from collections.abc import Iterable
from typing import Any

import torch
from executorch.backends.samsung._passes.enn_pass_manager import EnnPassManager
from executorch.backends.samsung.quantizer import EnnQuantizer, Precision
from executorch.exir import EdgeCompileConfig, to_edge
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from harness.graphs.fx import family

Arguments = tuple[torch.Tensor, ...]
_ACTIVATIONS = {None: lambda x: x, "RELU": torch.relu, "RELU6": nn.functional.relu6}
quantized = torch.ops.quantized_decomposed


def quantize(module: nn.Module, samples: Iterable[Arguments], *, per_channel: bool) -> GraphModule:
    """Quantize `module` with Samsung's quantizer, calibrated on `samples`."""
    first, *others = samples
    quantizer = EnnQuantizer()
    quantizer.setup_quant_params(Precision.A8W8, per_channel)
    graph = torch.export.export(module.eval(), first).module(check_guards=False)
    prepared = prepare_pt2e(graph, quantizer)
    for sample in (first, *others):
        prepared(*sample)
    converted: GraphModule = convert_pt2e(prepared, fold_quantize=False)
    return converted


def preprocess(module: nn.Module, sample: Arguments) -> tuple[ExportedProgram, GraphModule]:
    """Return the edge program of `module`, and its graph as Samsung's builders would get it."""
    # A pass manager keeps the passes that it has run, so each transform gets a new one.
    exported = EnnPassManager().transform_for_export_pass(torch.export.export(module, sample))
    config = EdgeCompileConfig(_skip_dim_order=True, _check_ir_validity=False)
    program = to_edge(exported, compile_config=config).exported_program()
    return program, EnnPassManager().transform_for_preprocess_pass(program)


class Annotated(Interpreter):
    """Runs `graph` on `program`'s weights, in floats rounded as each node's annotation says."""

    def __init__(self, program: ExportedProgram, graph: GraphModule) -> None:
        super().__init__(graph)
        stored = {**program.state_dict, **program.constants}
        targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
        # None for an input. Weights are put on their grid now, as a compiler would.
        self._weights = [
            None
            if targets[node.name] is None
            else _on_grid(stored[targets[node.name]].detach(), node.meta.get("quantize_attrs"))
            for node in graph.graph.find_nodes(op="placeholder")
        ]

    def __call__(self, *inputs: torch.Tensor) -> Any:
        """Run the graph on `inputs` and its own weights."""
        given = iter(inputs)
        values = [next(given) if weight is None else weight for weight in self._weights]
        return self.run(*values, enable_io_processing=False)

    def run_node(self, node: Node) -> Any:
        """Run `node`, and round its result as its annotation says."""
        if node.op != "call_function":
            return super().run_node(node)
        if "quantize" in family(node):
            value = self.env[node.all_input_nodes[0]]
        else:
            value = _ACTIVATIONS[node.meta.get("activation")](super().run_node(node))
        return _on_grid(value, node.meta.get("quantize_attrs"))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        """Call the ATen operator behind `target`."""
        # An edge operator wraps the ATen one, which export can trace.
        return getattr(target, "_op", target)(*args, **kwargs)


def _on_grid(value: Any, attributes: dict[str, Any] | None) -> Any:
    if not attributes or attributes["quant_dtype"].is_floating_point:
        return value
    scales, zeros = attributes["scales"], attributes["zero_points"]
    limits = (attributes["quant_min"], attributes["quant_max"], attributes["quant_dtype"])
    if "axis" in attributes:
        grid: tuple[Any, ...] = (scales, zeros, attributes["axis"], *limits)
        return quantized.dequantize_per_channel(quantized.quantize_per_channel(value, *grid), *grid)
    grid = (scales, zeros, *limits)
    return quantized.dequantize_per_tensor(quantized.quantize_per_tensor(value, *grid), *grid)
