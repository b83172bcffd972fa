"""Some operators are neither in Core ATen nor decomposed, so `to_edge` refuses them."""

import sys

import torch
from executorch.exir import to_edge
from torch.nn import functional


class Call(torch.nn.Module):
    """Calls one function."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        """Return the function of `x`."""
        return self.function(x)


cases = {
    "adaptive_max_pool2d": lambda x: functional.adaptive_max_pool2d(x[0], (1, 2)),
    "adaptive_max_pool3d": lambda x: functional.adaptive_max_pool3d(x, (1, 1, 2)),
    "median": torch.median,
    "round with decimals": lambda x: x[0, 0, 0].round(decimals=1),
}
x = torch.arange(8.0).reshape(1, 1, 2, 4) / 3
present = False
for name, function in cases.items():
    print(f"{name}\n  PyTorch:   ", function(x).flatten())
    try:
        to_edge(torch.export.export(Call(function), (x,)))
    except Exception as error:
        print("  ExecuTorch:", str(error).strip().splitlines()[0])
        present = True
    else:
        print("  ExecuTorch: lowered it")
sys.exit(present)
