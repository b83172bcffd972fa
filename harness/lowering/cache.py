"""The lowering cache: what the steps of one module on one target answered before.

It holds programs and references. A step that failed is not kept, and nor is any verdict.
"""

import os
import platform
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from harness.core.cache import Store, digest_store
from harness.core.large_data import pickled, unpickled
from harness.core.toolchain import toolchain
from harness.core.toolchain_files import package
from harness.interfaces.target import Target
from harness.lowering.fingerprint import OpaqueError, digest
from harness.lowering.stages import Step
from harness.lowering.toolchain_state import ToolchainState

# An editable ExecuTorch may place its parts one by one.
_ALWAYS_LOWERED_BY = (
    *("harness", "torch", "torchao", "flatbuffers"),
    *("executorch", "executorch.exir", "executorch.backends"),
)
_TOOLCHAIN_VARIABLES = ("TORCH", "PYTORCH", "EXECUTORCH", "ET_", "FLATC", "TOSA", "ETHOS", "VELA")
# A module may be taken through the stages in several ways.
_ANSWERS_KEPT = 40


def toolchain_key(target: Target, state: ToolchainState) -> str | None:
    """Return a digest of all that decides a program but the module, or None if that is unknown."""
    if target.lowered_by is None or state.has_foreign_code:
        return None
    contents = [package(name).contents(digest_store()) for name in lowering_packages(target)]
    known = [found for found in contents if found is not None]
    if len(known) < len(contents):
        return None
    read = {name for found in known for name in found.variables}
    variables = sorted(
        (name, text)
        for name, text in os.environ.items()
        if name in read or name.startswith(_TOOLCHAIN_VARIABLES)
    )
    files = [found.digest for found in known]
    # References are PyTorch's outputs on this kind of processor.
    machine = (platform.machine(), torch.backends.cpu.get_cpu_capability(), sys.version)
    versions = (toolchain(), np.__version__)
    tools = (files, state.key, versions, variables, _torch_modes())
    return digest([target.lowered_as or target.name, dict(target.settings), tools, machine])


def _torch_modes() -> list[object]:
    return [
        *(torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.backends.mkldnn.enabled),
        torch.are_deterministic_algorithms_enabled(),
    ]


def lowering_packages(target: Target) -> tuple[str, ...]:
    """Return the names of the packages whose files decide the target's programs."""
    return (*_ALWAYS_LOWERED_BY, *(target.lowered_by or ()))


def steps_key(steps: Sequence[Step[Any]]) -> str | None:
    """Return the key of the last step's answer, or None if a step holds an object of the user's."""
    try:
        return digest([(type(step).__name__, vars(step)) for step in steps])
    except OpaqueError:
        return None


class LoweringCache:
    """One module's answers on one target, each under the key of the steps that led to it."""

    def __init__(self, target: Target, key: str, store: Store) -> None:
        self._target = target
        self._key = key
        self._store = store
        self._answers: dict[str, Any] = self._store.load(key, unpickled) or {}
        self._changed = False

    def get(self, key: str) -> Any | None:
        """Return the answer that is kept under `key`, or None."""
        return self._answers.get(key)

    def put(self, key: str, answer: object) -> None:
        """Keep an answer. It reaches the disk at the next `save`."""
        self._answers[key] = answer
        self._changed = True

    def save(self) -> None:
        """Write the newest answers, unless a file of the toolchain has changed meanwhile."""
        # The toolchain reads some of its files late, and an edit may have come in between.
        packages = map(package, lowering_packages(self._target))
        if self._changed and all(files.unchanged() for files in packages):
            newest = dict(list(self._answers.items())[-_ANSWERS_KEPT:])
            self._store.write(self._key, *pickled(newest))
        self._changed = False
