"""A chain of layers in NumPy, run by a device that may round otherwise or be wrong."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cli import main
from harness.core.errors import UsageError
from harness.core.values import Value
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device, DeviceKind, Execution
from harness.judging.bundle import Bundle, InputSet, OutputRule, ProbedLayer, Probes, Reference
from harness.judging.bundle_files import (
    bundle_files,
    load_bundle,
    parse_bundle,
    save_bundle,
    save_outputs,
)
from harness.judging.judge import judge
from harness.judging.layers import activation_digest, describe_noise
from harness.results.error_limits import measured_errors
from harness.results.expectations import can_be_expected
from harness.running.engine import run_bundle
from tests.bundles import PROVENANCE, QPARAMS, on_grid

DEPTH = 6
RANDOM = np.random.default_rng(0)
INPUTS = [RANDOM.integers(-60, 60, 600) for _ in range(2)]
NOISE = RANDOM.normal(0, 12, 600)


def layer(steps):
    """Double every error, and fold the values back into their range."""
    return np.abs((2 * steps + 7) % 242 - 121) - 60


class Chain(Device):
    name, kind = "chain", DeviceKind.HOST

    def __init__(self, change=lambda number, steps: steps, *, probed_too=True, failure=None):
        self.change, self.probed_too, self.failure = change, probed_too, failure
        self.programs = []

    def missing(self):
        return None

    def describe(self):
        return self.name

    def layers(self, steps, changed=True):
        for number in range(DEPTH):
            steps = self.change(number, layer(steps)) if changed else layer(steps)
            yield steps

    def run(self, job):
        self.programs.append(job.program)
        if job.program == b"shipped":
            return Execution(tuple(values([*self.layers(x)][-1:]) for x in INPUTS))
        if self.failure is not None:
            raise Failure(self.failure, "on the host rig7")
        return Execution(tuple(probes([*self.layers(x, self.probed_too)]) for x in INPUTS))


def values(arrays):
    return tuple(Value.of(on_grid(array)) for array in arrays)


def probes(layers):
    """The last layer comes first, as the shipped program's output."""
    return values([layers[-1], *layers[:-1]])


def rounding_otherwise(where):
    return lambda number, steps: steps + (number == 0) * (np.arange(steps.size) % 200 == where)


def offset_in(wrong):
    return lambda number, steps: steps + (number == wrong)


def recorded_on(device):
    sets, probed_sets = [], []
    for x in INPUTS:
        graph, seen = [*Chain().layers(x)][-1], [*device.layers(x, device.probed_too)]
        floats = {Reference.FLOAT_MODEL: values([graph + NOISE / 2])}
        sets.append(InputSet("random", True, values([x]), values([graph]), floats))
        expected = probes([layer(before) for before in [x, *seen[:-1]]])
        activations = {Reference.ACTIVATIONS: probes(seen)}
        probed_sets.append(InputSet("random", True, values([x]), expected, activations))
    layers = tuple(
        ProbedLayer(f"block.{n}", "fold", (n + 1) % DEPTH, (n,) if n else (), 0.01 * (n + 1))
        for n in range(DEPTH)
    )
    rules = (OutputRule("quantized", QPARAMS),) * DEPTH
    basis = tuple(
        tuple(map(activation_digest, own.references[Reference.ACTIVATIONS])) for own in probed_sets
    )
    stored = Probes(Bundle(b"probed", tuple(probed_sets), rules, PROVENANCE), layers, basis)
    deep = (OutputRule("quantized_deep", QPARAMS, by_layer=True),)
    return Bundle(b"shipped", tuple(sets), deep, PROVENANCE, probes=stored)


def replayed(bundle, device):
    (outcome,) = run_bundle(bundle, [device], 60)
    return outcome


def result_of(device, bundle=None):
    return replayed(bundle or recorded_on(device), device).to_result(PROVENANCE)


SOUND = Chain(rounding_otherwise(0))


def test_layers_clear_outputs_that_miss_the_fixed_rule():
    result = result_of(SOUND)
    assert result and result.errors["device vs quantized graph"][0]["max_steps"] > 8
    assert [own.module for own in result.layers if own.passed] == [f"block.{n}" for n in range(6)]
    assert (result.first_departure, result.layers[2].noise) == (None, 0.03)


@given(st.integers(0, DEPTH - 1), st.integers(0, 599), st.sampled_from([-40, -2, 2, 3]))
def test_one_wrong_element_is_caught_in_its_own_layer_alone(wrong, element, size):
    def change(number, steps):
        return steps + size * (number == wrong) * (np.arange(steps.size) == element)

    result = result_of(Chain(change))
    assert (result.verdict, result.link) == ("mismatch", "device")
    assert [own.module for own in result.layers if not own.passed] == [result.first_departure]
    assert result.first_departure == f"block.{wrong}" and result.first_departure in result.message
    # So that an expectation can limit it.
    assert [error.link for error in measured_errors(result)] == ["device"]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda number, steps: steps + (number == 5) * (np.arange(600) == 0), "pass"),
        (offset_in(5), "inconclusive"),
        (offset_in(0), "mismatch"),
    ],
)
def test_probes_say_nothing_of_a_program_whose_outputs_are_not_theirs(change, verdict):
    result = result_of(Chain(change, probed_too=False))
    assert (result.verdict, result.layers, result.first_departure) == (verdict, (), None)
    assert "not the shipped program's" in result.message
    assert (result.link is None) == (verdict != "mismatch")


def test_another_device_is_judged_only_as_far_as_the_stored_references_hold():
    bundle = recorded_on(SOUND)
    other = result_of(Chain(rounding_otherwise(1)), bundle)
    assert other.verdict == "inconclusive" and "other activations" in other.message

    def wrong_later(number, steps):
        return offset_in(3)(number, SOUND.change(number, steps))

    assert result_of(Chain(wrong_later), bundle).first_departure == "block.3"


def test_a_fault_that_was_recorded_does_not_accuse_a_mended_device():
    assert result_of(Chain(), recorded_on(Chain(offset_in(2)))).verdict == "pass"


def test_a_probed_program_that_does_not_run_accuses_nobody_and_keeps_the_rig_private():
    outcome = replayed(recorded_on(SOUND), Chain(SOUND.change, failure=Verdict.CRASH))
    assert outcome.verdict == "inconclusive" and "did not run (crash)" in outcome.message
    assert "rig7" in outcome.evidence.log and "rig7" not in outcome.message


@pytest.mark.parametrize(("change", "runs"), [(SOUND.change, 3), (offset_in(0), 1)])
def test_a_rig_that_fails_on_the_probes_is_retried_unless_the_outputs_were_wrong(change, runs):
    device = Chain(change, failure=Verdict.INFRA_ERROR)
    verdict = result_of(device).verdict
    assert verdict == ("infra_error" if runs > 1 else "mismatch")
    assert device.programs.count(b"shipped") == runs


def test_layers_cannot_clear_outputs_that_are_far_beyond_the_noise_or_a_shallow_graph():
    bundle = recorded_on(SOUND)
    quiet = [replace(own, references={Reference.FLOAT_MODEL: own.expected}) for own in bundle.sets]
    assert result_of(SOUND, replace(bundle, sets=tuple(quiet))).verdict == "inconclusive"
    shallow = replace(bundle, rules=(replace(bundle.rules[0], by_layer=False),))
    assert result_of(SOUND, shallow).verdict == "mismatch"


def test_inconclusive_is_not_green_cannot_be_expected_and_yields_to_a_finding():
    bundle = replace(recorded_on(SOUND), probes=None)
    result = result_of(SOUND, bundle)
    assert result.verdict == "inconclusive" and not result and result.verdict.is_failure
    assert not can_be_expected(result.verdict)
    assert result_of(SOUND, replace(bundle, delegation_problem="erf")).verdict == "not_delegated"


def test_a_tosa_graph_is_judged_from_its_stored_layers_and_the_device_against_it():
    bundle, wrong = recorded_on(SOUND), Chain(rounding_otherwise(1))
    tosa = replayed(bundle, SOUND).evidence.output_sets
    sets = tuple(
        replace(own, expected=y, references={**own.references, "pytorch_graph": own.expected})
        for own, y in zip(bundle.sets, tosa, strict=True)
    )
    bundle = replace(bundle, sets=sets, tosa_rule="exact")
    assert result_of(SOUND, bundle)
    result = result_of(wrong, bundle)
    assert (result.verdict, result.link, wrong.programs) == ("mismatch", "device", [b"shipped"])
    assert "departs from the TOSA graph" in result.message


@pytest.mark.parametrize("change", [SOUND.change, rounding_otherwise(1), offset_in(4)])
def test_the_evidence_of_a_replay_gives_the_same_verdict_again(change, tmp_path, capsys):
    outcome = replayed(recorded_on(SOUND), Chain(change))
    for _ in range(2):
        save_bundle(outcome.evidence.bundle, tmp_path / "bundle")
    save_outputs(outcome.evidence.output_sets, tmp_path / "outputs")
    assert load_bundle(tmp_path / "bundle") == outcome.evidence.bundle
    main(["judge", str(tmp_path / "bundle"), str(tmp_path / "outputs")])
    assert capsys.readouterr().out == f"{outcome.verdict}: {outcome.message}\n"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda stored: stored["layers"].pop(2), "each output needs one layer"),
        (lambda stored: stored["layers"][1].update(sources=[9]), "does not exist"),
        (lambda stored: stored["basis"][0].pop(), "needs one digest"),
        (lambda stored: stored.update(sha256="0"), "has changed"),
    ],
)
def test_damaged_probes_are_refused(edit, cause, tmp_path):
    save_bundle(recorded_on(SOUND), tmp_path)
    manifest = json.loads((tmp_path / "bundle.json").read_text())
    edit(manifest["probes"])
    (tmp_path / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match=cause):
        load_bundle(tmp_path)


def test_saving_again_keeps_a_users_file_among_the_probes(tmp_path):
    save_bundle(bundle := recorded_on(SOUND), tmp_path)
    (tmp_path / "probes/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"notes\.txt"):
        save_bundle(replace(bundle, probes=None), tmp_path)
    assert judge(load_bundle(tmp_path), replayed(bundle, SOUND).evidence.output_sets).verdict


@pytest.mark.parametrize(("share", "verdict"), [(0.2, "pass"), (1.0, "mismatch")])
def test_the_zeros_of_a_relu_do_not_dilute_an_offset_in_the_rest(share, verdict):
    random = np.random.default_rng(0)
    unrounded = np.maximum(random.normal(-40, 30, 4000), 0)
    expected = np.rint(unrounded)
    actual = values([expected + (expected > 0) * (random.random(4000) < share)])
    stored = {Reference.ACTIVATIONS: actual, Reference.UNROUNDED: values([unrounded])}
    given = InputSet("random", True, (), values([expected]))
    shipped = Bundle(b"", (given,), (OutputRule("quantized_ties", QPARAMS),), PROVENANCE)
    assert judge(shipped, [actual]).verdict == "pass"
    probed = replace(shipped, sets=(replace(given, references=stored),))
    layers = (ProbedLayer("block", "add", 0, ()),)
    assert (
        judge(replace(shipped, probes=Probes(probed, layers, (("",),))), [actual]).verdict
        == verdict
    )


def test_a_package_reads_each_file_of_the_probes_once():
    files = bundle_files(bundle := recorded_on(SOUND))
    assert parse_bundle(files.pop, Path("attempt")) == bundle and not files


def test_the_layer_that_adds_the_noise_is_named_beside_the_noisiest():
    noises = enumerate([0.01, 0.2, 0.21, 0.18])
    layers = [ProbedLayer(f"m{n}", "conv2d", n, (n - 1,) if n else (), x) for n, x in noises]
    assert describe_noise(layers) == (
        "The noisiest layer is m2 (conv2d), at 21.0%. "
        "The noise grows most in m1 (conv2d), from 1.0% to 20.0%"
    )
