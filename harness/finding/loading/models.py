"""Loads the model that a command line names, and refuses one that cannot be tested."""

import contextlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import torch

import harness
from harness.core.errors import UsageError, choices
from harness.core.isolation import Worker
from harness.core.limits import PYTHON_SOURCE
from harness.core.verdicts import Failure, Stage, Verdict
from harness.finding.attempts import Model, TargetSetup
from harness.finding.loading.binding import bind_inputs, in_parameter_order, slots_of
from harness.finding.loading.calibration import read_calibration
from harness.finding.loading.data import describe, read_entries, tensors_in
from harness.finding.loading.programs import ExportedFile
from harness.finding.loading.sizes import check_rank
from harness.graphs.model import Arguments, Call, method_module, split_arguments
from harness.graphs.tensors import cloned, dtype_name, leaves
from harness.judging.bundle import FORWARD
from harness.lowering.spool import Spooled, spool
from harness.references.references import call_afresh, copy_module
from harness.results.result import Result
from harness.testing.arguments import Methods, as_arguments

_FORMS = "Give FILE.py:FACTORY, or a .pt2 from torch.export.save"
_RETURNS = "a torch.nn.Module, (module, inputs), (module, inputs, calibration) or a dict"
# The keys of a factory's dict. They are the arguments of `harness.check`.
_PARTS = ("module", "inputs", "calibration")
_OPTIONS = (
    "methods",
    "calls",
    "dynamic_shapes",
    "strict",
    "quantized_io",
    "data_file",
    "dataset",
    "metric",
)


@dataclass(frozen=True)
class LoadedModel:
    """A user's model, and whether it already holds its own quantize steps."""

    model: Model
    is_quantized: bool = False

    def with_options(self, **options: Any) -> Self:
        """Return a copy whose model has these further arguments for the Tester."""
        return replace(self, model=replace(self.model, options={**self.model.options, **options}))


def load_model(
    name: str,
    inputs: Sequence[Path],
    calibration: Sequence[Path],
    seed: int,
    method: str | None = None,
    dataset: Sequence[Path] = (),
) -> LoadedModel:
    """Load the model that `name` gives, with the data from the files in place of its own.

    With `method`, the model's `forward` is that method of the module, and it has no other.

    Raises:
        UsageError: The model or a file cannot be loaded, or plain PyTorch fails on the data.
    """
    torch.manual_seed(seed)
    program = ExportedFile(_existing(Path(name))) if name.lower().endswith(".pt2") else None
    model = Model(program.module, program.example) if program else _from_factory(name)
    if method is not None:
        model = _one_method(model, method)
    arguments = model.inputs
    if entries := read_entries(inputs):
        if "calls" in model.options:
            raise UsageError(
                f"{name} gives its own `calls`, which would be run. Leave out --inputs"
            )
        arguments = (
            program.bind(entries) if program else bind_inputs(model.module, arguments, entries)
        )
    if not tensors_in(arguments):
        raise UsageError(f"{name} comes with no inputs. Add --inputs with a .npy, .npz or .pt file")
    _require_runs(model.module, arguments, "the inputs")
    if calibration or dataset:
        # Tensors without names follow the parameters, whatever the order of the factory's dict.
        arguments = in_parameter_order(model.module, arguments)

    def from_files(paths: Sequence[Path], what: str) -> Spooled:
        slots = program.slots if program else slots_of(model.module, arguments)
        with _blaming(f"The {what} cannot be cut into samples"):
            return spool(read_calibration(paths, slots, arguments, what))

    if calibration:
        samples = from_files(calibration, "calibration data")
    else:
        samples = spool(_checked_samples(model, arguments, name))
    options = {**model.options, **({"dataset": from_files(dataset, "dataset")} if dataset else {})}
    return LoadedModel(
        replace(model, inputs=arguments, calibration=samples, options=options),
        bool(program and program.is_quantized),
    )


def _checked_samples(model: Model, arguments: Arguments, name: str) -> Iterator[Any]:
    """Yield the factory's calibration sets in the form of `arguments`. Raises UsageError."""
    for number, given in enumerate(model.calibration):
        sample = _like(model.module, given, arguments, name)
        if not isinstance(sample, Call):
            _require_runs(model.module, sample, f"calibration set {number}")
            if _tensor_places(sample) != _tensor_places(arguments):
                raise _other_parameters(name)
        yield sample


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
    parts = made
    if not isinstance(parts, dict):
        listed = list(made) if isinstance(made, tuple | list) else [made]
        parts = dict(zip(_PARTS, listed, strict=False)) if len(listed) <= len(_PARTS) else {}
    if not isinstance(parts.get("module"), torch.nn.Module):
        gave = "a dict with no 'module'" if isinstance(made, dict) else f"a {type(made).__name__}"
        raise UsageError(f"{name} gave {gave}. It must give {_RETURNS}")
    for key in parts:
        if key not in (*_PARTS, *_OPTIONS):
            remedy = choices(str(key), (*_PARTS, *_OPTIONS))
            raise UsageError(f"{name} gave a dict with the unknown key '{key}'. {remedy}")
    with _blaming(f"{name} gave a model or data that cannot be used"):
        samples = parts.get("calibration")
        calibration = spool(
            sample if isinstance(sample, Call) else as_arguments(sample, keep_offset=False)
            for sample in (() if samples is None else samples)
        )
        if (dataset := parts.get("dataset")) is not None:
            parts = {**parts, "dataset": spool(cloned(own, keep_offset=False) for own in dataset)}
            if not parts["dataset"]:
                raise UsageError(f"{name} gave a dataset with no sample")
        options = {key: parts[key] for key in _OPTIONS if parts.get(key)}
        if "calls" in options:
            # Each target reads them, and a generator would serve only the first.
            options["calls"] = list(options["calls"])
        inputs = as_arguments(parts.get("inputs", ()))
        return Model(copy_module(parts["module"]).eval(), inputs, calibration, options)


def _one_method(model: Model, method: str) -> Model:
    """Return the model for a program's `method` alone, with the factory's inputs for it.

    A program may also call a module's `forward` by another name.
    """
    if method == FORWARD or not inspect.ismethod(getattr(model.module, method, None)):
        return Model(model.module, model.inputs)
    inputs = model.options.get("methods", {}).get(method, model.inputs)
    inputs = Methods.of(model.module, (), {method: inputs}).first[method]
    return Model(method_module(model.module, method), inputs)


def _like(module: torch.nn.Module, sample: Any, inputs: Arguments, name: str) -> Any:
    """Return a calibration set in the form of `inputs`: by position, or by the same keywords."""
    if isinstance(sample, Call) and sample.method != FORWARD:
        return sample
    methods = Methods.of(module, inputs, {})
    try:
        return methods.example(sample, "calibration", in_range=True).arguments
    except UsageError:
        raise _other_parameters(name) from None


def _other_parameters(name: str) -> UsageError:
    return UsageError(
        f"A calibration set of {name} fills other parameters than the inputs do. "
        "Add --calibration, with a tensor for each input"
    )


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
        torch.export.export(model.module, *split_arguments(cloned(model.inputs)))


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
