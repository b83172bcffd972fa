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

import harness
from harness.core.errors import UsageError, choices
from harness.core.isolation import Worker
from harness.core.limits import PYTHON_SOURCE
from harness.core.verdicts import Failure, Stage, Verdict
from harness.finding.attempts import Model, TargetSetup
from harness.finding.loading.binding import bind_inputs, slots_of
from harness.finding.loading.calibration import read_calibration
from harness.finding.loading.data import describe, read_entries, tensors_in
from harness.finding.loading.programs import ExportedFile
from harness.finding.loading.sizes import check_rank
from harness.graphs.model import Arguments
from harness.graphs.tensors import cloned, dtype_name, leaves
from harness.references.references import call_afresh, copy_module
from harness.results.result import Result
from harness.testing.chain import as_arguments

_FORMS = "Give FILE.py:FACTORY, or a .pt2 from torch.export.save"
_RETURNS = "a torch.nn.Module, (module, inputs) or (module, inputs, calibration)"


@dataclass(frozen=True)
class LoadedModel:
    """A user's model, and whether it already holds its own quantize steps."""

    model: Model
    is_quantized: bool = False


def load_model(
    name: str, inputs: Sequence[Path], calibration: Sequence[Path], seed: int
) -> LoadedModel:
    """Load the model that `name` gives, with the data from the files in place of its own.

    Raises:
        UsageError: The model or a file cannot be loaded, or plain PyTorch fails on the data.
    """
    torch.manual_seed(seed)
    program = ExportedFile(_existing(Path(name))) if name.lower().endswith(".pt2") else None
    model = Model(program.module, program.example) if program else _from_factory(name)
    arguments = model.inputs
    if entries := read_entries(inputs):
        arguments = (
            program.bind(entries) if program else bind_inputs(model.module, arguments, entries)
        )
    if not tensors_in(arguments):
        raise UsageError(f"{name} comes with no inputs. Add --inputs with a .npy, .npz or .pt file")
    _require_runs(model.module, arguments, "the inputs")
    samples = model.calibration
    if calibration:
        slots = program.slots if program else slots_of(model.module, arguments)
        with _blaming("The calibration data cannot be cut into samples"):
            samples = read_calibration(calibration, slots, arguments)
    else:
        for number, sample in enumerate(samples):
            _require_runs(model.module, sample, f"calibration set {number}")
            if _tensor_places(sample) != _tensor_places(arguments):
                raise UsageError(
                    f"Calibration set {number} of {name} fills other parameters than the inputs "
                    "do. Add --calibration, with a tensor for each input"
                )
    return LoadedModel(
        Model(model.module, arguments, samples), bool(program and program.is_quantized)
    )


def require_exports(model: Model, setup: TargetSetup, result: Result) -> None:
    """Raise UsageError if `result` failed only because torch.export itself refuses `model`."""
    early = result.stage in (Stage.QUANTIZE, Stage.EXPORT)
    if result.verdict is Verdict.LOWERING_ERROR and early:
        with contextlib.closing(Worker("Export", model)) as worker, contextlib.suppress(Failure):
            worker.call(_export, setup.settings.deadline)


def import_file(path: Path) -> ModuleType:
    """Import a file. It finds its neighbours as under `python FILE`, but is not `__main__`."""
    path = _existing(path).resolve()
    PYTHON_SOURCE.check(path.stat().st_size, path)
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
        calibration = tuple(_in_order(network, sample) for sample in samples)
        return Model(copy_module(network).eval(), _in_order(network, inputs), calibration)


def _in_order(module: torch.nn.Module, inputs: Any) -> Arguments:
    if not isinstance(inputs, dict):
        return as_arguments(inputs)
    bound = inspect.signature(module.forward).bind(**inputs)
    bound.apply_defaults()
    if any(name in inputs for name in bound.kwargs):
        raise UsageError("Wrap the model in a module that takes these inputs by position")
    return as_arguments(bound.args)


def _tensor_places(arguments: Arguments) -> list[int]:
    return [n for n, leaf in enumerate(leaves(arguments)) if isinstance(leaf, torch.Tensor)]


def _require_runs(module: torch.nn.Module, arguments: Arguments, what: str) -> None:
    tensors = tensors_in(arguments)
    for tensor in tensors:
        check_rank(tensor.dim(), f"A tensor of {what}")
    weights = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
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
    """Turn an error in the user's code into a UsageError that quotes the line that raised it."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0]
        ours = (str(Path(torch.__file__).parent), str(Path(harness.__file__).parent))
        frames = [
            f"at {frame.filename}:{frame.lineno}: {frame.line}"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.line and not frame.filename.startswith((*ours, contextlib.__file__, "<"))
        ]
        lines = [f"{what}.", f"  {type(error).__name__}: {cause}", *(f"  {x}" for x in frames[-1:])]
        raise UsageError("\n".join([*lines, remedy]).rstrip()) from None
