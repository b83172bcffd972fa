"""Measures how far sound deep float programs are from float64, in multiples of PyTorch's own error.

    ./run python benchmarks/deep_floats.py [--inputs 20] [--networks NAME...] [--targets NAME...]

This is the evidence for the limit of the rule `float_deep`. Each network is lowered once for each
target, and run on its derived input sets and on further random inputs. Any verdict but a pass is an
alarm, and makes the exit status 1.
"""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from harness import Tester, VerdictError
from harness.suites.parts import Function, trained_norm

TARGETS = ("cpu", "xnnpack", "tosa_fp")


@dataclass(frozen=True)
class DeepNetwork:
    """Builds a network, whose one input has `shape` and `dtype`."""

    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32


def _perceptron(widths: list[int], activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    linears = [nn.Linear(before, after) for before, after in itertools.pairwise(widths)]
    for linear in linears:
        nn.init.kaiming_normal_(linear.weight)
    layers = [layer for linear in linears for layer in (linear, activation())]
    return nn.Sequential(*layers[:-1])


def _convolutions(channels: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before in (3, channels, channels):
        convolution = nn.Conv2d(before, channels, 3, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, trained_norm(nn.BatchNorm2d(channels)), nn.Hardswish()]
    return nn.Sequential(*layers, Function(lambda x: x.mean((2, 3))), nn.Linear(channels, 10))


def _encoder() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(64, 4, 256, activation="gelu") for _ in range(2)]
    return nn.Sequential(*layers)


def _faint_tanh() -> nn.Module:
    layers = [layer for _ in range(3) for layer in (nn.Linear(32, 32, bias=False), nn.Tanh())]
    return nn.Sequential(Function(lambda x: x * 0.01), *layers)


NETWORKS = {
    "perceptron": DeepNetwork(lambda: _perceptron([64] * 9), (8, 64)),
    "long_sums": DeepNetwork(lambda: _perceptron([8192, 64, 4096, 64, 64, 16]), (1, 8192)),
    "one_output": DeepNetwork(lambda: _perceptron([32, 32, 32, 32, 1], nn.GELU), (1, 32)),
    "softmax": DeepNetwork(lambda: _perceptron([32] * 5, nn.SiLU).append(nn.Softmax(-1)), (1, 32)),
    "faint_tanh": DeepNetwork(_faint_tanh, (4, 32)),
    "convolutions": DeepNetwork(lambda: _convolutions(32), (1, 3, 12, 12)),
    "large_pool": DeepNetwork(lambda: _convolutions(2), (1, 3, 128, 128)),
    "encoder": DeepNetwork(_encoder, (12, 1, 64)),
    "lstm": DeepNetwork(lambda: Function(lambda f, x: f(x)[0], nn.LSTM(16, 32)), (4, 1, 16)),
    "half_perceptron": DeepNetwork(lambda: _perceptron([256] * 6), (4, 256), torch.float16),
    "half_convolutions": DeepNetwork(lambda: _convolutions(16), (1, 3, 8, 8), torch.float16),
}


def measure(name: str, target: str, inputs: int) -> bool:
    """Print one network's largest multiple on one target, and return whether every run passed."""
    network = NETWORKS[name]
    torch.manual_seed(0)
    module = network.make().to(network.dtype)
    first, *others = ((torch.randn(network.shape).to(network.dtype),) for _ in range(inputs + 1))
    tester = Tester(module, first, target, on_cpu="any", isolate=False)
    results = []
    with contextlib.suppress(VerdictError):
        tester.export().to_edge().partition().to_executorch()
        for given in (None, *others):
            results.append(tester.run_method_and_compare_outputs(given).result)
    if (last := tester.result) is not None and not last:
        print(f"{name} on {target}: {last.verdict}\n{last.message}", flush=True)
        return False
    multiples = [
        outputs[0]["times_pytorch_error"] or 0
        for result in results
        for name, outputs in (result.errors if result else {}).items()
        if name.endswith("vs float model")
    ]
    print(f"{name} on {target}: at most {max(multiples):.2f} times PyTorch's error", flush=True)
    return True


def main() -> int:
    """Measure the networks that the command line asks for, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--inputs", type=int, default=20, help="how many further inputs to run")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    pairs = itertools.product(options.networks, options.targets)
    passed = [measure(name, target, options.inputs) for name, target in pairs]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
