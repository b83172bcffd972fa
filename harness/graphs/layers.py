"""Divides a graph into layers, and rewrites it so that each layer can be seen and computed alone.

A layer ends at a quantize step, or in a graph without those at an operator's result. It holds the
operators between there and the ends of earlier layers.
"""

import copy
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.graph import CodeGen
from torch.utils import _pytree as pytree

from harness.graphs.fx import family
from harness.graphs.operator_classes import CLAMPS, UNROUNDED
from harness.graphs.tensors import cloned, leaves

# These only rename or reorder elements. Compilers fold them away, so they end no layer.
_RESHAPES = frozenset(
    {"alias", "clone", "contiguous", "detach", "dropout", "expand", "flatten", "getitem", "permute"}
    | {"reshape", "squeeze", "t", "transpose", "unflatten", "unsqueeze", "view", "_unsafe_view"}
    | {"placeholder", "sym_size"}
)
QUANTIZER_STEPS = ("quantize_", "dequantize_", "choose_qparams")
# Compilers fuse these into the operator before, which a probe in between would prevent.
_FUSED = ("batch_norm", "_native_batch_norm_legit_no_training", "relu", "relu6", "hardtanh")
_PRODUCTS = ("conv", "linear", "addmm", "mm", "bmm", "matmul", "scaled_dot_product_attention")
# A probe is a float32 value, which holds no more than this exactly.
_MOST_STEPS = 2**16


@dataclass(frozen=True)
class GraphLayer:
    """One layer of a graph.

    Attributes:
        module: The path of the module that computes it, or else its operator's name in the graph.
        operator: Its main operator, such as `conv2d`.
        output: The number of the probed graph's output that shows its result.
        sources: Those of the layers that it reads.
        result: The name of the node that holds its result, before any rounding.
        line: Where the user's code calls its main operator.
    """

    module: str
    operator: str
    output: int
    sources: tuple[int, ...]
    result: str | None
    line: str | None = None


class LayeredGraph:
    """A graph with the ends of its layers. The graph itself is never changed.

    Args:
        module: The graph, as a module that takes the model's arguments.
        ends: Quantize steps, or nodes with float results, in the order of the graph.

    Attributes:
        layers: In the order of the graph. Each of the graph's own outputs ends one too.
        cut_inputs: The probed graph's outputs that the cut graph takes as further inputs.
    """

    def __init__(self, module: GraphModule, ends: Sequence[Node]) -> None:
        self.module = module
        outputs = leaves(module.graph.output_node().args)
        shown = {_end_shown_by(output, ends): number for number, output in enumerate(outputs)}
        self._own_outputs = len(outputs)
        self._numbers: dict[Node, int] = {}
        for end in ends:
            self._numbers[end] = shown.get(end, len(outputs))
            outputs += [] if end in shown else [end]
        last_nodes = dict(enumerate(outputs)) | {n: end for end, n in self._numbers.items()}
        order = {node: position for position, node in enumerate(module.graph.nodes)}
        computed = from_inputs(module.graph)
        self.layers = [
            self._layer(number, last_nodes[number], computed)
            for number in sorted(last_nodes, key=lambda n: order.get(last_nodes[n], len(order)))
        ]
        self.cut_inputs = list(self._numbers.values())

    def probed(self) -> GraphModule:
        """Return the graph with each layer's result as a further output, after its own."""
        graph, ends = self._copy()
        outputs = leaves(graph.output_node().args)
        outputs += [_probe(end) for end, number in ends.items() if number >= self._own_outputs]
        # Private, but the only way to keep the arguments as they are, with their dynamic shapes.
        codegen: Any = graph._codegen
        flat = pytree.tree_structure(tuple(range(len(outputs))))
        codegen.pytree_info = codegen.pytree_info._replace(out_spec=flat)
        return self._finished(graph, outputs)

    def cut(self) -> GraphModule:
        """Return a graph with the probed one's outputs, in which no layer reads another.

        It takes the model's flattened arguments, and then a value for each of `cut_inputs`.
        """
        graph, ends = self._copy()
        graph.set_codegen(CodeGen())
        probes = {}
        last_input = graph.find_nodes(op="placeholder")[-1]
        for end, number in ends.items():
            readers = list(end.users)
            probes[number] = _probe(end)
            with graph.inserting_after(last_input):
                last_input = given = graph.placeholder(f"observed_{number}")
            if is_static_quantize(end):
                # Quantized again, so that the next layer's rule knows its input's scale.
                with graph.inserting_after(end):
                    given = graph.call_function(end.target, (given, *end.args[1:]), end.kwargs)  # type: ignore[arg-type]
            for reader in readers:
                reader.replace_input_with(end, given)
        returned = dict(enumerate(leaves(graph.output_node().args))) | probes
        return self._finished(graph, [returned[number] for number in range(len(returned))])

    def _copy(self) -> tuple[Graph, dict[Node, int]]:
        graph = copy.deepcopy(self.module.graph)
        copies = dict(zip(self.module.graph.nodes, graph.nodes, strict=True))
        return graph, {copies[end]: number for end, number in self._numbers.items()}

    def _finished(self, graph: Graph, outputs: Sequence[Any]) -> GraphModule:
        graph.output_node().args = (tuple(outputs),)
        return GraphModule(self.module, graph)

    def _layer(self, number: int, last: object, computed: Collection[Node]) -> GraphLayer:
        if not isinstance(last, Node):
            return GraphLayer(f"output {number}", "constant", number, (), None)
        is_end = self._numbers.get(last) == number
        nodes = list(_nodes_before(last, self._numbers, computed, is_end=is_end))
        read = {source for node in nodes for source in node.all_input_nodes} | {last}
        sources = {self._numbers[node] for node in read if node in self._numbers} - {number}
        main = _main_node(nodes) or last
        result = last.all_input_nodes[0] if is_static_quantize(last) else last
        return GraphLayer(
            module_path(main) or main.name,
            family(main),
            number,
            tuple(sorted(sources)),
            result.name,
            source_line(main),
        )


def quantized_ends(graph: Graph) -> list[Node]:
    """Return the quantize steps that end a layer: those that follow work on the inputs."""
    computed = from_inputs(graph)
    ends: dict[Node, None] = {}
    for node in graph.nodes:
        if node in computed and _can_be_probed(node):
            before = _nodes_before(node, ends, computed, is_end=True)
            if not all(_is_step(other) or family(other) in _RESHAPES for other in before):
                ends[node] = None
    return list(ends)


def float_ends(graph: Graph) -> list[Node]:
    """Return each operator on the inputs that gives a tensor, unless it is fused into the next."""
    return [
        node
        for node in sorted(from_inputs(graph))
        if isinstance(node.meta.get("val"), torch.Tensor)
        if not _is_step(node) and family(node) not in _RESHAPES
        if len(node.users) != 1 or family(next(iter(node.users))) not in _FUSED
    ]


def is_static_quantize(node: Node) -> bool:
    """Say whether `node` quantizes a whole tensor on a fixed scale."""
    return family(node) == "quantize_per_tensor" and len(node.all_input_nodes) == 1


def from_inputs(graph: Graph) -> set[Node]:
    """Return the nodes whose values depend on the inputs, unlike those of weights."""
    computed: set[Node] = set()
    for node in graph.nodes:
        if node.op == "placeholder" or not computed.isdisjoint(node.all_input_nodes):
            computed.add(node)
    return computed


def module_path(node: Node) -> str:
    """Return the path of the innermost module that computed `node`. The model's own is empty."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""


def source_line(node: Node) -> str | None:
    """Return where the user's own code computes `node`, as in `net.py:12`, if that is known."""
    frames = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [
        f"{Path(file).name}:{line}"
        for file, line in frames
        if file.endswith(".py") and not {"torch", "torchao", "executorch"} & {*Path(file).parts}
        if not Path(file).is_relative_to(Path(__file__).parents[1] / "finding")
    ]
    return own[-1] if own else None


def without_observers(prepared: GraphModule) -> GraphModule:
    """Return the float model with the nodes that its quantized graph will have, by name."""
    graph = copy.deepcopy(prepared.graph)
    for node in graph.find_nodes(op="call_module"):
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
    return GraphModule(prepared, graph)


def node_values(
    module: GraphModule, arguments: Sequence[Any], names: Collection[str | None]
) -> dict[str | None, Any]:
    """Run a graph on flattened `arguments`, and return the values of the nodes in `names`."""
    values: dict[str | None, Any] = {}

    class Watching(Interpreter):
        def run_node(self, node: Node) -> Any:
            value = super().run_node(node)
            if node.name in names:
                values[node.name] = cloned(value)
            return value

    with torch.no_grad():
        Watching(module).run(*cloned(list(arguments)), enable_io_processing=False)
    return values


def _can_be_probed(node: Node) -> bool:
    if not is_static_quantize(node) or _dequantize_after(node) is None:
        return False
    lowest, highest = node.args[3:5]
    return isinstance(lowest, int) and isinstance(highest, int) and highest - lowest < _MOST_STEPS


def _dequantize_after(node: Node) -> Node | None:
    return next((user for user in node.users if family(user) == "dequantize_per_tensor"), None)


def _probe(end: Node) -> Node:
    """Return a node that shows a layer's result as floats."""
    if not is_static_quantize(end) or (dequantize := _dequantize_after(end)) is None:
        return end
    # A node of its own: one that is both read and returned breaks XNNPACK's channels-last pass.
    with end.graph.inserting_after(end):
        return end.graph.node_copy(dequantize)


def _end_shown_by(output: object, ends: Sequence[Node]) -> object:
    """Return the quantize step that `output` only dequantizes, or else `output` itself."""
    if isinstance(output, Node) and output not in ends and family(output).startswith("dequantize_"):
        return output.args[0]
    return None if isinstance(output, Node) and is_static_quantize(output) else output


def _nodes_before(
    last: Node, ends: Collection[Node], computed: Collection[Node], *, is_end: bool
) -> Iterator[Node]:
    """Yield `last` and what leads to it, latest first, back to the inputs and to earlier `ends`."""
    pending = {last} if is_end or last not in ends else set()
    while pending:
        node = max(pending)
        pending.remove(node)
        yield node
        pending |= {own for own in node.all_input_nodes if own in computed and own not in ends}


def _is_step(node: Node) -> bool:
    return family(node).startswith(QUANTIZER_STEPS)


def _main_node(nodes: Sequence[Node]) -> Node | None:
    """Return the node that a layer is named after: a convolution, say, and not its ReLU."""

    def rank(node: Node) -> tuple[bool, ...]:
        name = family(node)
        rounds = name not in UNROUNDED and name not in CLAMPS
        return name.startswith(_PRODUCTS), rounds, name not in _RESHAPES, name != "placeholder"

    return max((node for node in reversed(nodes) if not _is_step(node)), key=rank, default=None)
