"""Loads the model that a command line names, and refuses one that cannot be tested."""

import contextlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from harness.chain import as_arguments
from harness.errors import UsageError, choices
from harness.finding.attempts import Arguments, Model, Setup
from harness.finding.data import describe, read_calibration, read_tensors, tensors_in, with_tensors
from harness.finding.programs import Program
from harness.isolation import Worker
from harness.lowering.references import call_afresh, copy_module
from harness.lowering.tensors import cloned, dtype_name
from harness.result import Result
from harness.verdicts import Failure, Stage, Verdict

_FORMS = "Give FILE.py:FACTORY, or a .pt2 from torch.export.save"
_RETURNS = "a torch.nn.Module, (module, inputs) or (module, inputs, calibration)"


@dataclass(frozen=True)
class Loaded:
    model: Model
    is_quantized: bool = False


def load_model(name: str, inputs: Sequence[Path], calibration: Sequence[Path], seed: int) -> Loaded:
    torch.manual_seed(seed)
    is_quantized = False
    if name.lower().endswith(".pt2"):
        program = Program(_existing(Path(name)))
        names, is_quantized = program.names, program.is_quantized
        if given := read_tensors(inputs, names):
            program.require_fit(given)
        model = Model(program.module, tuple(tensor for _, tensor in given) or program.example)
    else:
        model = _from_factory(name)
        names = _input_names(model.module)
        if inputs:
            model = _with_inputs(model, [tensor for _, tensor in read_tensors(inputs, names)])
    if not tensors_in(model.inputs):
        raise UsageError(f"{name} comes with no inputs. Add --inputs with a .npy, .npz or .pt file")
    _require_runs(model.module, model.inputs, "the inputs")
    samples = read_calibration(calibration, names, model.inputs) if calibration else ()
    if not samples:
        for number, each in enumerate(samples := model.calibration):
            _require_runs(model.module, each, f"calibration set {number}")
    return Loaded(Model(model.module, model.inputs, samples), is_quantized)


def require_exports(model: Model, setup: Setup, result: Result) -> None:
    """A model that torch.export itself refuses says nothing about the target."""
    early = result.stage in (Stage.QUANTIZE, Stage.EXPORT)
    if result.verdict is Verdict.LOWERING_ERROR and early:
        with contextlib.closing(Worker("Export", model)) as worker, contextlib.suppress(Failure):
            worker.call(_export, setup.settings.deadline)


def import_file(path: Path) -> ModuleType:
    """As `python FILE` would find its neighbours, but not as `__main__`."""
    path = _existing(path).resolve()
    sys.path.insert(0, str(path.parent))
    name = re.sub(r"\W", "_", path.stem)
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _blaming(f"{path.name} cannot be imported"):
        spec.loader.exec_module(module)
    return module


def _existing(path: Path) -> Path:
    if not path.expanduser().is_file():
        raise UsageError(f"There is no file {path}")
    return path.expanduser()


def _from_factory(name: str) -> Model:
    file, _, attribute = name.rpartition(":") if not name.endswith(".py") else (name, "", "")
    if not file.endswith(".py"):
        raise UsageError(f"'{name}' names no model. {_FORMS}")
    module = import_file(Path(file))
    if not hasattr(module, attribute):
        own = [
            key
            for key, value in vars(module).items()
            if isinstance(value, torch.nn.Module)
            or (callable(value) and getattr(value, "__module__", None) == module.__name__)
        ]
        problem = f"has no factory '{attribute}'" if attribute else f"needs a factory: {file}:NAME"
        remedy = choices(attribute, own) if own else f"Add a function that returns {_RETURNS}"
        raise UsageError(f"{file} {problem}. {remedy}")
    made = getattr(module, attribute)
    if callable(made) and not isinstance(made, torch.nn.Module):
        with _blaming(f"{name}, called without arguments, failed"):
            made = made()
    parts = list(made) if isinstance(made, tuple | list) else [made]
    if not (1 <= len(parts) <= 3 and isinstance(parts[0], torch.nn.Module)):
        raise UsageError(f"{name} gave a {type(made).__name__}. It must give {_RETURNS}")
    network, (inputs, samples) = parts[0], (*parts[1:], (), ())[:2]
    with _blaming(f"{name} gave a model or data that cannot be used"):
        calibration = tuple(_in_order(network, each) for each in samples)
        return Model(copy_module(network).eval(), _in_order(network, inputs), calibration)


def _in_order(module: torch.nn.Module, inputs: Any) -> Arguments:
    if not isinstance(inputs, dict):
        return as_arguments(inputs)
    bound = inspect.signature(module.forward).bind(**inputs)
    bound.apply_defaults()
    if any(name in inputs for name in bound.kwargs):
        raise UsageError("Wrap the model in a module that takes these inputs by position")
    return as_arguments(bound.args)


def _input_names(module: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _with_inputs(model: Model, tensors: list[torch.Tensor]) -> Model:
    """The factory's own inputs, if it has any, say which containers the tensors go in."""
    fits = len(tensors_in(model.inputs)) == len(tensors)
    inputs = with_tensors(model.inputs, tensors) if fits else tuple(tensors)
    return Model(model.module, inputs, model.calibration)


def _require_runs(module: torch.nn.Module, arguments: Arguments, what: str) -> None:
    tensors = tensors_in(arguments)
    weights = {each.dtype for each in module.parameters() if each.is_floating_point()}
    remedy = "Check their number, order, shapes and dtypes"
    if len(weights) == 1 and any(x.is_floating_point() and x.dtype not in weights for x in tensors):
        remedy = f"Its weights are {dtype_name(weights.pop())}: convert the data to that"
    given = ", ".join(map(describe, tensors))
    with _blaming(f"In plain PyTorch, the model fails on {what} ({given})", remedy):
        call_afresh(module, arguments)


def _export(model: Model) -> None:
    # OpenMP's threads do not survive a fork, and a second one would wait for them for ever.
    torch.set_num_threads(1)
    remedy = "Change the model until torch.export.export(model, inputs) takes it"
    with _blaming("The model does not export", remedy):
        torch.export.export(model.module, cloned(model.inputs))


@contextlib.contextmanager
def _blaming(what: str, remedy: str = "") -> Iterator[None]:
    """Turns an error of the user's code into a message, with the line of theirs that raised it."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0]
        ours = tuple(
            str(Path(file).parents[up]) for file, up in ((torch.__file__, 0), (__file__, 1))
        )
        frames = [
            f"at {frame.filename}:{frame.lineno}: {frame.line}"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.line and not frame.filename.startswith((*ours, contextlib.__file__, "<"))
        ]
        lines = [f"{what}.", f"  {type(error).__name__}: {cause}", *(f"  {x}" for x in frames[-1:])]
        raise UsageError("\n".join([*lines, remedy]).rstrip()) from None
