"""Pays once, in this process, what each forked child would otherwise pay again."""

import contextlib
import importlib
import sys

import torch

from harness.core.installed import TARGET_EVENT
from harness.core.toolchain_files import is_released_wheel
from harness.interfaces.target import Target
from harness.lowering.toolchain_state import importing_toolchain, is_global_patched, toolchain_state

_warmed: set[str] = set()


def preload_devices(target: Target) -> None:
    """Import now what a device would import later, which would look like a change by the user."""
    sys.audit(TARGET_EVENT, target.name)
    if absent := [name for name in target.run_by if name not in sys.modules]:
        with importing_toolchain(), contextlib.suppress(ImportError):
            for name in absent:
                importlib.import_module(name)


def preload_toolchain(target: Target) -> bool:
    """Load a target's toolchain. Returns whether children that were forked before lack it."""
    sys.audit(TARGET_EVENT, target.name)
    # A module that is imported under a patch may copy it, and keep it after it is undone.
    if target.name in _warmed or (toolchain_state().has_foreign_code and is_global_patched()):
        return False
    with importing_toolchain(), torch.random.fork_rng(devices=[]):
        backend = target.load_backend()
        importlib.import_module("harness.lowering.upstream")
        backend.warm_up()
    is_released_wheel()
    _warmed.add(target.name)
    return True
