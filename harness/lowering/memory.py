"""The lowering cache: what the steps of one module on one target answered before.

It holds programs and references. A step that failed is not kept, and nor is any verdict.
"""

import os
import pickle
import platform
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from harness.cache import lowering_store
from harness.lowering.fingerprint import OpaqueError, digest
from harness.steps import Step
from harness.target import Target
from harness.toolchain import toolchain
from harness.toolchain_files import package

# An editable ExecuTorch may place its parts one by one.
_ALWAYS_LOWERED_BY = (
    *("harness", "runtime", "torch", "torchao", "flatbuffers"),
    *("executorch", "executorch.exir", "executorch.backends"),
)
_TOOLCHAIN_VARIABLES = ("TORCH", "PYTORCH", "EXECUTORCH", "ET_", "FLATC", "TOSA", "ETHOS", "VELA")
# A module may be taken through the stages in several ways.
_ANSWERS_KEPT = 40


def toolchain_key(target: Target) -> str | None:
    """None where the target's programs must not be cached."""
    if target.lowered_by is None:
        return None
    files = [package(name).digest(lowering_store()) for name in _packages(target)]
    if None in files:
        return None
    variables = sorted(
        each for each in os.environ.items() if each[0].startswith(_TOOLCHAIN_VARIABLES)
    )
    # References are PyTorch's outputs on this kind of processor.
    machine = (platform.machine(), torch.backends.cpu.get_cpu_capability(), sys.version)
    versions = (toolchain(), np.__version__)
    return digest([target.name, dict(target.settings), files, versions, variables, machine])


def _packages(target: Target) -> tuple[str, ...]:
    return (*_ALWAYS_LOWERED_BY, *(target.lowered_by or ()))


def path_key(steps: Sequence[Step]) -> str | None:
    """For the last step's answer. None if a step holds an object of the user's."""
    try:
        return digest([(step.method, dict(step.arguments)) for step in steps])
    except OpaqueError:
        return None


class Memory:
    def __init__(self, target: Target, key: str) -> None:
        self._target = target
        self._key = key
        self._store = lowering_store()
        stored = self._store.read(key)
        self._answers: dict[str, Any] = {} if stored is None else pickle.loads(stored)
        self._changed = False

    def recall(self, path: str) -> Any | None:
        return self._answers.get(path)

    def keep(self, path: str, answer: object) -> None:
        self._answers[path] = answer
        self._changed = True

    def save(self) -> None:
        # The toolchain reads some of its files late, and an edit may have come in between.
        if self._changed and all(package(name).unchanged() for name in _packages(self._target)):
            newest = dict(list(self._answers.items())[-_ANSWERS_KEPT:])
            self._store.write(self._key, pickle.dumps(newest))
        self._changed = False
