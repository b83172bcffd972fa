"""The scales and zero points that a quantizer chooses.

Outputs cannot show a quantizer that wastes half its range: the device matches the quantized graph,
and the noise stays under its limit. So these cases also read the parameters from the graph.
"""

from collections.abc import Callable

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from harness import Case, Input, suite
from harness.core.verdicts import Stage
from harness.graphs.fx import calls, family
from harness.suites.parts import checker
from harness.testing.chain import Chain

LOW, HIGH = -2.0, 3.0
# A histogram observer may cut off a little at either end of what it saw.
RANGE_TOLERANCE = 0.02 * (HIGH - LOW)

require = checker("In the quantized graph", Stage.EXPORT)


def check_activations(steps: list[Node], *, ends_in_relu: bool) -> None:
    """Require `steps` to quantize only the input and the output, and to waste no range.

    If the model `ends_in_relu`, its output must have no room for negative values.
    """
    require(len(steps) == 2, f"{len(steps)} activations are quantized, not the input and output")
    (scale, zero, least, most), (_, last_zero, last_least, _) = (
        [float(str(number)) for number in step.args[1:5]] for step in steps
    )
    require(most - least >= 254, f"the input has only the values from {least} to {most}")
    low, high = (least - zero) * scale, (most - zero) * scale
    fits = max(abs(low - LOW), abs(high - HIGH)) <= RANGE_TOLERANCE
    require(fits, f"inputs from {LOW} to {HIGH} get the range from {low:.3g} to {high:.3g}")
    require(not ends_in_relu or last_zero == last_least, "a ReLU's output can be negative")


def check_weight(program: ExportedProgram, *, per_channel: bool) -> None:
    """Require the largest weight, of each channel if `per_channel`, to use the whole range."""
    name = next(name for name, value in program.state_dict.items() if value.dtype is torch.int8)
    peaks = program.state_dict[name].flatten(1).int().abs().amax(1)
    peak = int(peaks.min() if per_channel else peaks.max())
    require(peak == 127, f"the largest weight{' of a channel' * per_channel} is stored as {peak}")
    found = "dequantize_per_channel" in map(family, calls(program.graph_module))
    require(found == per_channel, f"the weights have {'several scales' if found else 'one scale'}")


def parameters(
    name: str, needs: str, make: Callable[[], nn.Module], shape: tuple[int, ...], per_channel: bool
) -> Case:
    """Make a case that checks the scales of the layer that `make` builds, and then runs it.

    `needs` lists features, with spaces between, and `shape` is the input's.
    """

    class CheckParameters:
        def __init__(self, program: ExportedProgram) -> None:
            self.program = program

        def __call__(self, graph: GraphModule) -> PassResult:
            steps = [node for node in calls(graph) if family(node) == "quantize_per_tensor"]
            check_activations(steps, ends_in_relu="relu" in needs)
            check_weight(self.program, per_channel=per_channel)
            return PassResult(graph, False)

    def stages(chain: Chain) -> None:
        chain.quantize(per_channel=per_channel).export().run_passes([CheckParameters])
        chain.to_edge().partition()

    inputs = [Input(shape, low=LOW, high=HIGH)]
    return Case(name, make, inputs, needs=needs.split(), stages=stages)


def linear_relu() -> nn.Module:
    """Build a linear layer and a ReLU, which a quantizer should fuse."""
    return nn.Sequential(nn.Linear(24, 17), nn.ReLU())


test_quantizer = suite(
    [
        parameters("linear_relu_per_tensor", "linear relu", linear_relu, (40, 24), False),
        parameters("conv_per_channel", "conv2d", lambda: nn.Conv2d(6, 8, 3), (1, 6, 13, 14), True),
    ],
    targets=["xnnpack_int8", "tosa_int", "u55", "u65", "u85"],
)
