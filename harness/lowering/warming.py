"""Pays once, in this process, what each forked child would otherwise pay again."""

import functools
import importlib

import torch

from harness.heavy_imports import heavy_imports
from harness.lowering.backend import Backend
from harness.target import Target

_warmed: set[type[Backend]] = set()


@functools.cache
def warm_export() -> None:
    """Enough for a cache key, and so for every case that the cache holds."""
    with heavy_imports(), torch.random.fork_rng(devices=[]):
        torch.export.export(torch.nn.Linear(1, 1), (torch.zeros(1, 1),))


def warm_toolchain(target: Target) -> bool:
    """Whether it had anything left to do, which children forked before then lack."""
    with heavy_imports():
        backend = target.load_backend()
        if type(backend) in _warmed:
            return False
        importlib.import_module("harness.lowering.upstream")
        with torch.random.fork_rng(devices=[]):
            backend.warm_up()
    _warmed.add(type(backend))
    return True
