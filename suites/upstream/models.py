"""Finds the models in the installed ExecuTorch's `backends/test/suite/operators`.

Each test there hands one model after another to a fixture. We call it with an object that only
keeps them.
"""

import builtins
import contextlib
import importlib.util
import itertools
import sys
import unittest
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest
import torch

from harness.core.errors import UsageError

_PACKAGE = "executorch.backends.test.suite"
_REMEDY = (
    "Install an ExecuTorch that etconform supports, or leave the suite out with "
    "--ignore suites/test_upstream.py"
)
SKIPS = (unittest.SkipTest, pytest.skip.Exception)


@dataclass(frozen=True)
class BuiltModel:
    """A module and its arguments, with the options that the test gave upstream's runner."""

    module: torch.nn.Module
    inputs: tuple[Any, ...]
    options: Mapping[str, Any]


class _Keeper:
    """Takes the place of the fixture `test_runner`, and of the flow that it holds."""

    def __init__(self, quantizes: bool) -> None:
        self.models: list[BuiltModel] = []
        self.was_asked = False
        self._quantizes = quantizes
        self._flow = self

    @property
    def quantize(self) -> bool:
        self.was_asked = True
        return self._quantizes

    def lower_and_run_model(self, model: torch.nn.Module, inputs: Any, **options: Any) -> None:
        self.models.append(BuiltModel(model, tuple(inputs), options))


@dataclass(frozen=True)
class UpstreamModel:
    """One model of one of upstream's tests. It is built anew on each request.

    Attributes:
        file: The test's file, without `test_` and `.py`.
        test: The test's function.
        name: Its name in that file.
        parameters: The values that pytest would give its parameters.
        quantizable: Whether the test is told that the model will be quantized.
        number: Which of the test's models it is, counted from 0.
    """

    file: str
    test: Callable[..., None]
    name: str
    parameters: Mapping[str, Any]
    quantizable: bool
    number: int

    @property
    def id(self) -> str:
        """Its name as a case, such as `add.test_add_dtype.float32.0`."""
        values = [str(value).removeprefix("torch.") for value in self.parameters.values()]
        variant = ["quantizable"] if self.quantizable else []
        return ".".join([self.file, self.name, *values, *variant, str(self.number)])

    def build(self) -> BuiltModel:
        """Run the test on torch's generator as it stands, and return this model.

        Raises:
            Exception: Whatever the test raises before this model, such as one of `SKIPS`.
        """
        keeper = _Keeper(self.quantizable)
        try:
            self.test(keeper, **self.parameters)
        except (Exception, *SKIPS):
            if self.number >= len(keeper.models):
                raise
        return keeper.models[self.number]


def operators_folder() -> Path:
    """Return the installed folder of operator tests, without importing ExecuTorch's code.

    Raises:
        UsageError: There is none.
    """
    spec = None
    with contextlib.suppress(ImportError):
        spec = importlib.util.find_spec("executorch.backends")
    for backends in (spec and spec.submodule_search_locations) or ():
        if (folder := Path(backends, "test", "suite", "operators")).is_dir():
            return folder
    raise UsageError(
        "The suite 'upstream' runs the models in executorch/backends/test/suite/operators, and "
        f"the installed ExecuTorch has no such folder. {_REMEDY}"
    )


def find_models(folder: Path) -> list[UpstreamModel]:
    """List the models of the tests in `folder`, leaving torch's generator as it was.

    Raises:
        UsageError: A file cannot be loaded, or there is no model.
    """
    # The real package imports ExecuTorch and its runtime, which takes seconds and registers
    # operators. The tests need only their own folder's helpers, and one name for annotations.
    provided: dict[str, object] = {f"{_PACKAGE}.flow": SimpleNamespace(TestFlow=object)}
    models: list[UpstreamModel] = []
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        if (helpers := folder / "__init__.py").exists():
            provided[f"{_PACKAGE}.operators"] = _load(helpers, provided)
        for path in sorted(folder.glob("test_*.py")):
            for name, test in sorted(vars(_load(path, provided)).items()):
                if name.startswith("test") and callable(test):
                    models += _models_of(path.stem.removeprefix("test_"), name, test)
    if not models:
        raise UsageError(f"The suite 'upstream' found no model in {folder}. {_REMEDY}")
    return models


def _load(path: Path, provided: Mapping[str, object]) -> ModuleType:
    """Run a file as a private module, which gets `provided` when it imports those names."""

    def import_module(name: str, *arguments: Any, **keywords: Any) -> object:
        return provided.get(name) or __import__(name, *arguments, **keywords)

    spec = importlib.util.spec_from_file_location(f"{__name__}_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": import_module}
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        message = f"The suite 'upstream' cannot load {path}: {type(error).__name__}: {error}"
        raise UsageError(f"{message}. {_REMEDY}") from None
    return module


def _models_of(file: str, name: str, test: Callable[..., None]) -> Iterator[UpstreamModel]:
    for parameters in _parameter_sets(test):
        for quantizable in (False, True):
            keeper, stopped = _Keeper(quantizable), False
            try:
                test(keeper, **parameters)
            except (Exception, *SKIPS):
                stopped = True
            # What stopped a test gets a case too, which reports it.
            for number in range(max(len(keeper.models) + stopped, 1)):
                yield UpstreamModel(file, test, name, parameters, quantizable, number)
            if not keeper.was_asked:
                break


def _parameter_sets(test: Callable[..., None]) -> Iterator[dict[str, Any]]:
    marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
    names = [mark.args[0] for mark in marks]
    for values in itertools.product(*(mark.args[1] for mark in marks)):
        yield dict(zip(names, values, strict=True))
