"""The conformance cases, one file for each family, and the expectations."""

from harness.core.heavy_imports import heavy_imports

with heavy_imports():
    # Every suite needs torch, and it loads faster here. The suite `upstream` imports this part,
    # and a part that only some runs load would give those runs other keys in the lowering cache.
    import torch.nn.quantizable.modules.rnn  # noqa: F401
