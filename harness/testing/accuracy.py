"""Measures a metric on held-out data, for the float model, the quantized graph and each device."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.core.progress import with_progress
from harness.core.settings import RETRIES
from harness.core.values import Values
from harness.core.verdicts import Failure, Verdict
from harness.graphs.model import Example
from harness.graphs.tensors import from_value, leaves, map_tensors
from harness.interfaces.device import Device
from harness.judging.bundle import FORWARD, Bundle, Reference
from harness.lowering.queries import ComputeOutputs
from harness.lowering.session import Session
from harness.running.execution import execute_well_formed
from harness.testing.arguments import Methods

# Samples go to a device in batches, of which only one is in memory at a time.
_BATCH_SAMPLES, _BATCH_BYTES = 32, 16 * 2**20

Metric = Callable[[Any, Any], float]
Accuracy = dict[str, float]
# A sample's inputs, and its label in a list if it has one.
_Sample = tuple[Example, list[Any]]


def top1_agreement(output: Any, target: Any) -> float:
    """Return the share of predictions whose highest score is for the class that `target` gives.

    Args:
        output: Scores, with the classes on the last axis, or on axis 1 of an image. Of several
            outputs, the first counts.
        target: Class numbers, or scores like `output`.

    Raises:
        UsageError: They differ in the number of predictions.
    """
    got, wanted = _classes(output), _classes(target)
    if got.numel() != wanted.numel():
        raise UsageError(
            f"The model makes {got.numel()} predictions for a sample whose label holds "
            f"{wanted.numel()}. Give an integer for each prediction, or give a `metric`"
        )
    return float((got.flatten() == wanted.flatten()).float().mean())


def _classes(given: Any) -> torch.Tensor:
    scores = torch.as_tensor(given[0] if isinstance(given, tuple) else given)
    if not scores.is_floating_point() or scores.dim() == 0:
        return scores
    return scores.argmax(1 if scores.dim() == 4 else -1)


@dataclass(frozen=True)
class Dataset:
    """Held-out samples, which are read once, and the metric to average over them.

    Attributes:
        samples: Each is inputs for `forward`, or inputs followed by a label.
        metric: Takes an output and its target, which is the label or else the float model's output.
        methods: Those of the module, which say what its inputs are.
    """

    samples: Iterable[Any]
    metric: Metric
    methods: Methods

    def measure(
        self, session: Session, bundle: Bundle, devices: Sequence[Device], deadline: float
    ) -> list[Accuracy | Failure]:
        """Return the accuracy on each of `devices`, or the failure that a sample met there.

        Raises:
            Failure: An `invalid_case`, if the module or the program cannot take a sample.
            UsageError: There is no sample.
        """
        totals: list[Accuracy | Failure] = [defaultdict(float) for _ in devices]
        count = 0
        for batch in _batches(self._read()):
            examples, labels = zip(*batch, strict=True)
            sets, interface, changed_inputs = session.query_afresh(ComputeOutputs(examples))

            def returned(outputs: Sequence[Any], start: int = changed_inputs) -> Any:
                return outputs[start] if len(outputs) == start + 1 else tuple(outputs[start:])

            graph = [returned(interface.as_module(given.expected)) for given in sets]
            forms = {"float_model": graph}
            if Reference.FLOAT_MODEL in sets[0].references:
                floats = (given.references[Reference.FLOAT_MODEL] for given in sets)
                forms["float_model"] = [returned(list(map(from_value, own))) for own in floats]
                forms["quantized_graph"] = graph
            pairs = zip(labels, forms["float_model"], strict=True)
            targets = [label[0] if label else output for label, output in pairs]
            scores = {name: self._total(outputs, targets) for name, outputs in forms.items()}
            for number, (device, total) in enumerate(zip(devices, totals, strict=True)):
                if isinstance(total, Failure):
                    continue
                try:
                    output_sets = _run(replace(bundle, sets=sets), device, deadline)
                except Failure as failure:
                    samples = f"{count + 1} to {count + len(sets)}"
                    failure.message = f"On the dataset's samples {samples}: {failure.message}"
                    totals[number] = failure
                    continue
                outputs = [returned(interface.as_module(values)) for values in output_sets]
                for name, score in (scores | {"device": self._total(outputs, targets)}).items():
                    total[name] += score
            count += len(sets)
        if not count:
            raise UsageError("The dataset is empty, or was an iterator that is used up")
        return [total if isinstance(total, Failure) else _means(total, count) for total in totals]

    def _total(self, outputs: Sequence[Any], targets: Sequence[Any]) -> float:
        # Copied, so that a metric which works in place cannot change what another call sees.
        pairs = (map_tensors(torch.clone, pair) for pair in zip(outputs, targets, strict=True))
        return sum(float(self.metric(output, target)) for output, target in pairs)

    def _read(self) -> Iterator[_Sample]:
        first = self.methods.first[FORWARD]
        for number, sample in enumerate(with_progress(self.samples, "Dataset", "sample"), 1):
            label = []
            is_listed = isinstance(sample, tuple | list) and len(sample) > 1
            if is_listed and len(leaves(sample[:-1])) == len(leaves(first)):
                sample, label = sample[:-1], [sample[-1]]
                # Either (x, y, label) or ((x, y), label).
                if len(sample) == 1 and (len(first) > 1 or _depth(sample) > _depth(first)):
                    (sample,) = sample
            yield self.methods.example(sample, f"sample {number}", in_range=False), label


def describe_accuracy(accuracy: Accuracy) -> str:
    """Return a line that gives the metric for each form of the model."""
    figures = (f"{name.replace('_', ' ')} {score:.4g}" for name, score in accuracy.items())
    return f"On the dataset: {', '.join(figures)}"


def _depth(tree: Any) -> int:
    parts = tree.values() if isinstance(tree, dict) else tree
    return 1 + max(map(_depth, parts), default=0) if isinstance(tree, tuple | list | dict) else 0


def _means(totals: Accuracy, count: int) -> Accuracy:
    """A result is stored as JSON, which has no NaN, so a figure that is not finite is left out."""
    return {name: total / count for name, total in totals.items() if math.isfinite(total)}


def _batches(samples: Iterable[_Sample]) -> Iterator[list[_Sample]]:
    batch: list[_Sample] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += sum(getattr(leaf, "nbytes", 0) for leaf in leaves(sample[0].arguments))
        if len(batch) == _BATCH_SAMPLES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _run(bundle: Bundle, device: Device, deadline: float) -> tuple[Values, ...]:
    for _ in range(RETRIES):
        try:
            return execute_well_formed(bundle, device, deadline)
        except Failure as failure:
            if failure.verdict is not Verdict.INFRA_ERROR:
                raise
    return execute_well_formed(bundle, device, deadline)
