"""The quantized networks of `networks.py`, and the faults planted in their convolutions."""

import functools
import random
from collections.abc import Callable
from typing import Any

import torch
from network_subjects import Plant, Subject
from resnets import picture, trained_resnet
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from harness.graphs.fx import family
from harness.graphs.layers import module_path
from harness.suites.networks import mobilenet_v2, settled


class QuantizedConvolution:
    """The stored tensors of one convolution of a quantized program, which a fault may replace."""

    def __init__(self, program: ExportedProgram, path: str) -> None:
        self._program = program
        (self._node,) = (
            node
            for node in program.graph.nodes
            if family(node).startswith("conv") and module_path(node) == path
        )
        weight, bias = self._node.all_input_nodes[1:3]
        self.weight, self.weight_scale = map(self._own_copy, weight.all_input_nodes[:2])
        # XNNPACK's quantizer leaves the bias in float.
        self.bias, *scales = map(self._own_copy, bias.all_input_nodes[:2] or [bias])
        self.bias_scale = scales[0] if scales else torch.ones(len(self.bias))

    @property
    def step(self) -> float:
        """The scale of the layer's output."""
        node = self._node
        while family(node) != "quantize_per_tensor":
            node = next(iter(node.users))
        return float(node.args[1])

    def _own_copy(self, node: Node) -> torch.Tensor:
        specs = self._program.graph_signature.input_specs
        (name,) = (str(spec.target) for spec in specs if spec.arg.name == node.name)
        stored = self._program.state_dict
        copied: torch.Tensor = stored[name].detach().clone()
        is_parameter = isinstance(stored[name], nn.Parameter)
        stored[name] = nn.Parameter(copied, requires_grad=False) if is_parameter else copied
        return copied


def _zero_filter(layer: QuantizedConvolution, channels: list[int]) -> None:
    layer.weight[channels[0]] = 0


def _zero_tap(layer: QuantizedConvolution, channels: list[int]) -> None:
    size = layer.weight.shape[-1]
    layer.weight[channels[0], :, channels[0] % size, channels[1] % size] = 0


def _swap_channels(layer: QuantizedConvolution, channels: list[int]) -> None:
    for tensor in (layer.weight, layer.weight_scale, layer.bias, layer.bias_scale):
        tensor[channels] = tensor[channels[::-1]]


def _add_a_step(layer: QuantizedConvolution, channels: list[int]) -> None:
    layer.bias += (layer.step / layer.bias_scale).to(layer.bias.dtype)


def _scale(layer: QuantizedConvolution, channels: list[int]) -> None:
    layer.weight_scale *= 1.03


FAULTS: dict[str, Callable[[QuantizedConvolution, list[int]], None]] = {
    "a zeroed filter": _zero_filter,
    "a zeroed tap of one filter": _zero_tap,
    "two swapped channels": _swap_channels,
    "an offset of one step": _add_a_step,
    "a 3% scale": _scale,
}


def plant(network: nn.Module, arguments: Any, seed: int) -> Plant:
    """Draw a convolution and two of its live channels. The kinds of fault take turns."""
    fault, draw = list(FAULTS)[seed % len(FAULTS)], random.Random(seed)
    live = _live_channels(network, arguments)
    if FAULTS[fault] is _zero_tap:
        live = {path: own for path, own in live.items() if _kernel(network, path) > 1}
    path = draw.choice(list(live))
    channels = draw.sample(live[path], 2)

    class PlantedFault:
        def __init__(self, exported_program: ExportedProgram) -> None:
            FAULTS[fault](QuantizedConvolution(exported_program, path), channels)

        def __call__(self, graph: GraphModule) -> PassResult:
            return PassResult(graph, True)

    return Plant(path, fault, [PlantedFault])


def _kernel(network: nn.Module, path: str) -> int:
    return int(network.get_parameter(f"{path}.weight").shape[-1])


def _live_channels(network: nn.Module, arguments: Any) -> dict[str, list[int]]:
    """List each convolution's channels that vary, and pass a ReLU at a quarter of their places.

    A trained network has filters that never fire, and no output could show a fault in those.
    """
    live: dict[str, list[int]] = {}

    def record(path: str, _module: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
        values = output[0].flatten(1)
        varies = values.std(1) > values.std() / 10
        live[path] = (((values > 0).float().mean(1) >= 0.25) & varies).nonzero()[:, 0].tolist()

    hooks, convolution = [], ""
    for path, module in network.named_modules():
        if isinstance(module, nn.Conv2d):
            convolution = path
        elif isinstance(module, nn.BatchNorm2d):
            hooks.append(module.register_forward_hook(functools.partial(record, convolution)))
    with torch.no_grad():
        network(*arguments)
    for hook in hooks:
        hook.remove()
    return {path: channels for path, channels in live.items() if len(channels) > 1}


def _mobilenet() -> nn.Module:
    torch.manual_seed(0)
    return settled(mobilenet_v2(0.35, 100), torch.cat([picture(seed, 96) for seed in range(8)]))


def _resnet(depth: int, target: str, plant_seeds: range) -> Subject:
    make = functools.partial(trained_resnet, depth)
    return Subject(f"resnet{depth}", target, make, lambda n: (picture(n),), plant, plant_seeds)


SUBJECTS = [
    _resnet(18, "xnnpack_int8", range(23)),
    _resnet(18, "u85", range(23, 26)),
    _resnet(50, "xnnpack_int8", range(26, 27)),
    _resnet(50, "u85", range(0)),
    Subject("mobilenet_v2", "u55", _mobilenet, lambda n: (picture(n, 96),), plant, range(27, 28)),
]
