"""The conformance cases, one file for each family, and the expectations."""

from harness.core.heavy_imports import heavy_imports

with heavy_imports():
    import torch  # noqa: F401 - every suite needs it, and it loads faster here
