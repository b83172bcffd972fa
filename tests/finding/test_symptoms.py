"""A symptom comes from the facts of a failure, whatever its message says."""

import pickle

import numpy as np
import pytest

from harness.core.isolation import died
from harness.core.verdicts import Failure, Link, Stage, Verdict
from harness.finding.attempts import ModelAttempt
from harness.finding.symptoms import Symptom
from harness.interfaces.device import Execution
from harness.lowering.blame import stage_failure
from harness.running.engine import run_bundle
from harness.targets.devices.host import Host
from tests.bundles import as_outputs, bundle_of, on_grid

STEPS = np.arange(-100, 100)
RIGHT = on_grid(STEPS)


def attempt_with(run, bundle):
    """Run a bundle on a device that does `run`, and blank the result's message."""
    device = Host()
    device.run = lambda job: run()
    device.missing = lambda: None
    (outcome,) = run_bundle(bundle, [device], 60)
    return ModelAttempt(outcome.to_result(bundle.provenance, message=""), outcome.evidence)


@pytest.mark.parametrize(
    ("wrong", "detail"),
    [
        (RIGHT[1:], "a wrong shape or dtype"),
        (RIGHT.astype(np.float64), "a wrong shape or dtype"),
        (np.where(STEPS == 3, np.float32("nan"), RIGHT), "NaN or infinity"),
        (on_grid(STEPS + 1), "slightly wrong values"),
        (RIGHT[::-1], "wrong values"),
    ],
)
def test_a_mismatch_has_a_kind_and_an_input_set(wrong, detail):
    bundle = bundle_of("quantized", [RIGHT, RIGHT])
    failure = attempt_with(lambda: Execution(tuple(as_outputs([RIGHT, wrong]))), bundle)
    assert (Symptom.of(failure).detail, failure.evidence.input_set) == (detail, 1)


@pytest.mark.parametrize(("shift", "later"), [(1, ()), (2, (Link.DEVICE,))])
def test_a_later_link_is_listed_only_for_a_fault_of_its_own(shift, later):
    bundle = bundle_of("quantized", [np.roll(RIGHT, 1)], graph=[RIGHT])
    failure = attempt_with(lambda: Execution(tuple(as_outputs([np.roll(RIGHT, shift)]))), bundle)
    assert (failure.result.link, failure.evidence.broken.later_links) == (Link.TOSA_GRAPH, later)


@pytest.mark.parametrize("number", [0, 2])
def test_an_error_has_one_symptom_on_any_input_set(number):
    def run():
        failure = Failure(Verdict.RUNTIME_ERROR, "No kernel")
        failure.note_input_set(number)
        raise failure

    failure = attempt_with(run, bundle_of("quantized", [RIGHT] * 3))
    assert (Symptom.of(failure).detail, failure.evidence.input_set) == ("No kernel", number)


def test_crashes_are_told_apart_by_the_last_line_that_the_runner_printed():
    def symptom(log):
        def run():
            raise Failure(Verdict.CRASH, died("The runner", -6, log), log)

        return Symptom.of(attempt_with(run, bundle_of("quantized", [RIGHT])))

    first = symptom("Loaded\nRunning\nassert failed: dim 3 is out of range\n")
    assert first == symptom("assert failed: dim 2 is out of range\n")
    assert first != symptom("Loaded\nRunning\nassert failed: unhandled dtype\n")


def test_the_cause_of_a_wrapped_error_reaches_the_parent_process():
    error = RuntimeError("A pass failed")
    error.__cause__ = ValueError("No such rank")
    failure = pickle.loads(pickle.dumps(stage_failure(Stage.PARTITION, error)))
    assert failure.cause == "ValueError: No such rank"
