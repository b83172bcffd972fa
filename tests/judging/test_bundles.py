"""Saving and loading bundles, and `etconform judge`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError
from harness.cli import main
from harness.judging.bundle_files import load_bundle, save_bundle
from harness.judging.judge import judge
from harness.judging.rules import RULES
from tests.bundles import QPARAMS, bundle_of, random_outputs
from tests.faults import FAULTS


@pytest.fixture
def saved(tmp_path):
    outputs = random_outputs("quantized", (1, 4, 8, 8), 0)
    save_bundle(bundle_of("quantized", outputs, graph=outputs), tmp_path / "bundle")
    shutil.copytree(tmp_path / "bundle/expected", tmp_path / "outputs")
    return tmp_path / "bundle", tmp_path / "outputs"


def run_judge(bundle, outputs):
    return main(["judge", str(bundle), str(outputs)])


@pytest.mark.parametrize("rule", RULES)
def test_a_bundle_loads_as_it_was_saved(rule, tmp_path):
    bundle = bundle_of(rule, random_outputs(rule, (2, 3), 0))
    save_bundle(bundle, tmp_path)
    assert load_bundle(tmp_path) == bundle
    assert (tmp_path / "program.pte").read_bytes() == bundle.program
    assert (tmp_path / "inputs/2/0.bin").read_bytes() == bundle.sets[2].inputs[0].data


def test_the_expected_outputs_pass(saved, capsys):
    assert run_judge(*saved) == 0
    assert capsys.readouterr().out.startswith("pass: 768 elements of 3 input sets")


@pytest.mark.parametrize(
    ("folder", "verdict"), [("expected", "not_delegated"), ("bad", "mismatch")]
)
def test_work_on_the_cpu_is_named_whatever_the_outputs(folder, verdict, tmp_path, capsys):
    bundle = bundle_of("quantized", random_outputs("quantized", (4, 8), 0))
    save_bundle(replace(bundle, delegation_problem="Left on the CPU: erf"), tmp_path)
    shutil.copytree(tmp_path / "expected", tmp_path / "bad")
    (tmp_path / "bad/0/0.bin").write_bytes(bytes(4 * 8 * 4))
    assert run_judge(tmp_path, tmp_path / folder) == 1
    printed = capsys.readouterr().out
    assert printed.startswith(f"{verdict}: ") and "Left on the CPU: erf" in printed


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "wrong shape"])
def test_a_planted_fault_exits_1(saved, fault, capsys):
    path = saved[1] / "1/0.bin"
    right = np.fromfile(path, np.float32).reshape(1, 4, 8, 8)
    path.write_bytes(FAULTS[fault](right, QPARAMS.scale).tobytes())
    assert run_judge(*saved) == 1
    assert "input set 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    "spoil",
    [
        lambda outputs: (outputs / "2/0.bin").unlink(),
        lambda outputs: (outputs / "0/0.bin").write_bytes(b""),
        lambda outputs: shutil.copy(outputs / "0/0.bin", outputs / "0/1.bin"),
        lambda outputs: [shutil.rmtree(folder) for folder in list(outputs.iterdir())],
    ],
)
def test_missing_empty_and_extra_files_exit_1(saved, spoil):
    spoil(saved[1])
    assert run_judge(*saved) == 1


def edit(change):
    def spoil(bundle):
        manifest = json.loads((bundle / "bundle.json").read_text())
        change(manifest)
        (bundle / "bundle.json").write_text(json.dumps(manifest))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "is not a bundle"),
        (lambda bundle: (bundle / "bundle.json").write_text("{"), "bundle.json is damaged"),
        (lambda bundle: (bundle / "program.pte").write_text("x"), "program.pte has changed"),
        (lambda bundle: (bundle / "expected/0/0.bin").unlink(), "0.bin: No such file"),
        (lambda bundle: shutil.rmtree(bundle.parent / "outputs"), "outputs is not a folder"),
        (edit(lambda manifest: manifest.update(format=3)), "Upgrade etconform"),
        (edit(lambda manifest: manifest.update(sets=[])), "sets"),
        (edit(lambda manifest: manifest.update(tosa_rule=None)), "go together"),
        (edit(lambda manifest: manifest["rules"][0].update(name="lax")), "no rule 'lax'"),
    ],
)
def test_a_damaged_bundle_exits_2_and_names_the_cause(saved, spoil, cause, capsys):
    spoil(saved[0])
    assert run_judge(*saved) == 2
    assert cause in capsys.readouterr().err


def places(node):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.fixture(scope="module", params=["float", "quantized"])
def pristine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    save_bundle(bundle_of(request.param, random_outputs(request.param, (2, 3), 0, sets=2)), folder)
    return folder, (folder / "bundle.json").read_text()


@given(
    st.integers(0, 10_000),
    st.sampled_from([None, -1, 0, 2, 1e400, "", "int32", "other", "float", [], [6], [1, 0], {}]),
)
def test_a_changed_manifest_is_refused_or_judged_and_zeros_never_pass(pristine, place, value):
    folder, text = pristine
    manifest = json.loads(text)
    everywhere = list(places(manifest))
    parent, key = everywhere[place % len(everywhere)]
    parent[key] = value
    (folder / "bundle.json").write_text(json.dumps(manifest))
    try:
        bundle = load_bundle(folder)
    except UsageError as error:
        assert str(folder) in str(error)
        return
    zeros = [
        tuple(type(value)(value.spec, bytes(len(value.data))) for value in one.expected)
        for one in bundle.sets
    ]
    assert judge(bundle, zeros).verdict != "pass"


def test_saving_replaces_a_bundle_but_not_other_files(saved, tmp_path):
    bundle = bundle_of("exact", [np.arange(3)])
    save_bundle(bundle, saved[0])
    assert [path.name for path in (saved[0] / "inputs").iterdir()] == ["0"]

    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs/mine.txt").write_text("precious")
    with pytest.raises(UsageError, match="Choose another folder"):
        save_bundle(bundle, tmp_path)
    assert (tmp_path / "inputs/mine.txt").exists()
