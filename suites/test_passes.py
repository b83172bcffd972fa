"""Back ends' passes, on their own. Each leaves the right graph, which then runs on the CPU."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from harness import Case, Input, suite
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.fx import calls, family
from harness.lowering.blame import stage_failure
from harness.suites.parts import Function, checker
from harness.testing.chain import Chain

IMAGE = Input((1, 4, 8, 8))

require = checker("After the pass", Stage.TO_EDGE)


def decompose_embedding(graph: GraphModule) -> PassResult:
    """Run Arm's pass on `graph`, and check the operators that it leaves."""
    from executorch.backends.arm._passes import DecomposeEmbeddingPass

    result: PassResult = DecomposeEmbeddingPass()(graph)
    steps = [
        "reshape" if family(node) == "view" else family(node) for node in calls(result.graph_module)
    ]
    require(steps == ["reshape", "index_select", "reshape"], f"the operators are {steps}")
    flatten = next(calls(result.graph_module))
    require(flatten.meta["val"].dim() == 1, "the indices are not flat")
    return result


def embedding(dialect: str, shape: tuple[int, ...]) -> Case:
    """Make a case that runs that pass in `dialect`, on indices of `shape`."""

    def stages(chain: Chain) -> None:
        if dialect == "aten":
            chain.export().run_passes([decompose_embedding]).to_edge()
        else:
            chain.export().to_edge().run_passes([decompose_embedding])
        chain.partition().check_not("aten.embedding")

    indices = Input(shape, dtype=torch.int32, low=0, high=9)
    name = f"arm_decompose_embedding_{dialect}_rank{len(shape)}"
    return Case(name, lambda: nn.Embedding(10, 6), [indices], stages=stages)


class Twins(nn.Module):
    """Calls `reference` in eager PyTorch, and `subject` under export and so in the program."""

    def __init__(self, reference: nn.Module, subject: Callable[..., Any]) -> None:
        super().__init__()
        # In a closure, where neither `eval` nor a copy of this module reaches them.
        self.pick: Callable[[], Any] = lambda: (
            subject if torch.compiler.is_exporting() else reference
        )

    def forward(self, *inputs: torch.Tensor) -> Any:
        """Call whichever of the two is meant."""
        return self.pick()(*inputs)


def check_insert_qdq(graph: GraphModule, inputs: Sequence[str], pairs: int) -> None:
    """Require quantize steps at the named `inputs`, at the outputs, and in `pairs` within."""

    def kind(node: Node) -> str:
        return family(node).partition("_")[0]

    for node in graph.graph.find_nodes(op="placeholder"):
        if node.name in inputs:
            users = [kind(user) for user in node.users]
            require(users == ["quantize"], f"the input {node.name} goes to {users}")
    outputs = [kind(node) for node in graph.graph.output_node().all_input_nodes]
    require(set(outputs) == {"dequantize"}, f"the outputs come from {outputs}")
    steps = [node for node in calls(graph) if kind(node) == "quantize"]
    found = sum(kind(node.all_input_nodes[0]) == "dequantize" for node in steps)
    require(found == pairs, f"{found} pairs change a scale, where {pairs} must")
    require(len(steps) == len(inputs) + pairs, f"there are {len(steps)} quantize steps")


def insert_qdq(
    name: str,
    make: Callable[[], nn.Module],
    *inputs: Input,
    per_channel: bool | None = True,
    pairs: int = 0,
) -> Case:
    """Make a case that runs Samsung's passes on the module that `make` builds.

    They must leave `pairs` changes of scale. With `per_channel` None, the module holds its own
    quantize steps.
    """

    def module() -> nn.Module:
        if importlib.util.find_spec("executorch.backends.samsung._passes.enn_pass_manager") is None:
            raise Failure(Verdict.NOT_RUN, "EnnPassManager needs ExecuTorch 1.6 or later")
        from harness.suites import samsung_passes

        sample = tuple(torch.empty(spec.shape).uniform_(spec.low, spec.high) for spec in inputs)
        quantized, stage = make(), Stage.QUANTIZE
        try:
            if per_channel is not None:
                quantized = samsung_passes.quantize(quantized, [sample], per_channel=per_channel)
            stage = Stage.TO_EDGE
            program, graph = samsung_passes.preprocess(quantized, sample)
        except Exception as error:
            raise stage_failure(stage, error) from error
        check_insert_qdq(graph, program.graph_signature.user_inputs, pairs)
        return Twins(quantized, samsung_passes.Annotated(program, graph))

    return Case(f"samsung_insert_qdq_{name}", module, inputs, rule="quantized")


def depthwise(*after: nn.Module) -> nn.Module:
    """Build a depthwise convolution, with the layers `after` it."""
    return nn.Sequential(nn.Conv2d(4, 8, 3, padding=1, groups=4), *after)


def widening(x: torch.Tensor) -> Any:
    """Return the sigmoid of the tanh of `x`, with a move from 8 bits to 16 between the two."""

    def on_grid(value: torch.Tensor, scale: float, dtype: torch.dtype) -> Any:
        grid = (scale, 0, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)
        operators = torch.ops.quantized_decomposed
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(value, *grid), *grid)

    narrow = on_grid(torch.tanh(on_grid(x, 0.025, torch.int8)), 1 / 127, torch.int8)
    return on_grid(torch.sigmoid(on_grid(narrow, 1 / 9000, torch.int16)), 1 / 127, torch.int8)


test_passes = suite(
    [
        *(embedding(dialect, shape) for dialect in ("aten", "edge") for shape in [(7,), (2, 3, 4)]),
        insert_qdq("per_channel", depthwise, IMAGE),
        insert_qdq("per_tensor", depthwise, IMAGE, per_channel=False),
        insert_qdq("fused_relu", lambda: depthwise(nn.ReLU()), IMAGE),
        insert_qdq(
            "two_layers", lambda: depthwise(nn.ReLU6(), nn.Conv2d(8, 8, 3, groups=8)), IMAGE
        ),
        insert_qdq(
            "two_inputs_two_outputs", lambda: Function(lambda x, y: (x + y, x * y)), IMAGE, IMAGE
        ),
        insert_qdq("scale_change", lambda: Function(widening), IMAGE, per_channel=None, pairs=1),
        insert_qdq("add_itself", lambda: Function(lambda x: x + x), IMAGE),
        insert_qdq("mul_itself", lambda: Function(lambda x: x * x), IMAGE),
    ],
    targets=["cpu"],
)
