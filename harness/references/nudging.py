"""Has PyTorch round as a faultless device might: each computed value is moved a hair first."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from harness.graphs.fx import bare_name
from harness.graphs.operator_classes import UNROUNDED
from harness.graphs.tensors import leaves
from harness.judging.rules import NUDGE_IN_STEPS


class Nudging(TorchFunctionMode):
    """A mode in which each computed value gets a little noise just before it is quantized."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator
        # Inputs and weights are left alone, since every device quantizes those alike.
        self._computed = WeakTensorKeyDictionary()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Call `function`, first nudging the values if it quantizes computed ones."""
        name = bare_name(function)
        if name == "quantize_per_tensor" and len(args) > 1 and args[0] in self._computed:
            values, scale, *rest = args
            unit = torch.rand(values.shape, generator=self._generator) * 2 - 1
            args = ((values + unit * NUDGE_IN_STEPS * scale).to(values.dtype), scale, *rest)
        returned = function(*args, **(kwargs or {}))
        if name not in UNROUNDED or any(tensor in self._computed for tensor in _tensors(args)):
            self._computed.update((tensor, True) for tensor in _tensors(returned))
        return returned


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]
