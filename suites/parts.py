"""Building blocks that several suites share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from harness.core.verdicts import Failure, Stage, Verdict


class Function(nn.Module):
    """A function of the inputs. Any layers are passed to it first."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs: torch.Tensor) -> Any:
        """Call the function on the layers and `inputs`."""
        return self.function(*self.layers, *inputs)


def trained_norm(norm: nn.Module) -> nn.Module:
    """Give `norm` random weights and statistics, and return it.

    A new norm layer scales by one and adds zero, which would hide a wrong use of either.
    """
    with torch.no_grad():
        for name, tensor in norm.state_dict().items():
            if name in ("weight", "running_var"):
                tensor.uniform_(0.5, 1.5)
            elif name in ("bias", "running_mean"):
                tensor.uniform_(-0.5, 0.5)
    return norm


def checker(where: str, stage: Stage) -> Callable[[bool, str], None]:
    """Return `require(holds, what)`, which gives a `lowering_error` at `stage` unless `holds`.

    Its message is `where`, followed by `what` is wrong.
    """

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise Failure(Verdict.LOWERING_ERROR, f"{where}, {what}", stage=stage)

    return require
