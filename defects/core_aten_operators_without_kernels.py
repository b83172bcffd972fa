"""Four Core ATen operators lower without complaint, and no kernel exists to run them."""

import sys

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime
from torch import nn

volume = torch.arange(16.0).reshape(1, 1, 2, 2, 4)
bag = nn.EmbeddingBag.from_pretrained(torch.arange(6.0).reshape(3, 2))
cases = [
    (nn.AvgPool3d(2), (volume,)),
    (nn.MaxPool3d(2), (volume,)),
    (nn.AdaptiveAvgPool3d((1, 1, 2)), (volume,)),
    (bag, (torch.tensor([0, 2]), torch.tensor([0]))),
]
present = False
for module, inputs in cases:
    expected = module(*inputs)
    print(f"{module}\n  PyTorch:   ", expected.flatten())
    data = to_edge(torch.export.export(module, inputs)).to_executorch().buffer
    try:
        (found,) = Runtime.get().load_program(data).load_method("forward").execute(inputs)
    except RuntimeError as error:
        print("  ExecuTorch:", error)
        present = True
    else:
        print("  ExecuTorch:", found.flatten())
        present |= not torch.allclose(found, expected)
sys.exit(present)
