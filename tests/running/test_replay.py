"""`--save-bundles` and `etconform replay`."""

import shutil

import pytest

from harness.cli import main
from harness.core.verdicts import Failure, Verdict
from harness.targets.devices.host import Host
from tests.replaying_project import CASES, make, results, run_pytest
from tests.support import BIN, ROOT, run

V1 = ROOT / "tests/formats/v1"


def replay(*arguments):
    return main(["replay", *map(str, arguments)])


def test_saved_bundles_give_the_same_verdicts(tmp_path, capsys):
    run_pytest(make(tmp_path), "--save-bundles", "bundles")
    assert replay(tmp_path / "bundles", "--device=host", "--report", tmp_path / "out") == 1
    replayed = results(tmp_path / "out")
    assert sorted(result["verdict"] for result in replayed) == ["mismatch"] + ["pass"] * 8
    assert f"[{len(CASES)}/{len(CASES)}]" in capsys.readouterr().out
    (failure,) = [
        tmp_path / "out" / result["evidence"] for result in replayed if result["evidence"]
    ]
    assert replay(failure) == 1
    assert replay(failure, "--report", tmp_path / "out") == 2
    assert (tmp_path / "out/junit.xml").exists()


def test_replay_imports_no_torch():
    bundles = [V1 / "cpu-bundle", V1 / "u55-bundle"]
    finished = run(BIN / "etconform", "replay", *bundles, PYTHONPROFILEIMPORTTIME=1)
    assert finished.returncode == 0, finished.stdout
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "numpy" in imported
    assert not {"torch", "executorch.exir"} & imported


def test_bundles_for_other_devices_are_left_out_and_named(capsys):
    assert replay(V1 / "cpu-bundle", V1 / "u55-bundle", "--device=host") == 0
    assert "bundles for u55" in capsys.readouterr().out


@pytest.mark.parametrize(("faults", "status"), [(2, 0), (3, 1)])
def test_an_infra_error_is_tried_twice_more(monkeypatch, tmp_path, faults, status):
    real, remaining = Host.run, iter(range(faults, -1, -1))

    def loose(self, job):
        if next(remaining):
            raise Failure(Verdict.INFRA_ERROR, "The cable is loose")
        return real(self, job)

    monkeypatch.setattr(Host, "run", loose)
    assert replay(V1 / "cpu-bundle", "--report", tmp_path) == status
    (result,) = results(tmp_path)
    assert [attempt["verdict"] for attempt in result["earlier_attempts"]] == ["infra_error"] * 2


def test_bad_input_is_refused_before_anything_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    damaged = shutil.copytree(V1 / "cpu-bundle", tmp_path / "damaged")
    (damaged / "inputs/0/0.bin").write_bytes(b"")
    for arguments, complaint in [
        ([V1 / "cpu-bundle", damaged], "inputs/0/0.bin does not have the size"),
        ([tmp_path / "absent"], "absent is no bundle"),
        ([V1 / "cpu-bundle", "--device=hots"], "Did you mean 'host'?"),
        ([V1 / "u55-bundle", "--device=fvp"], "'fvp' is not ready"),
    ]:
        assert replay(*arguments) == 2
        printed = capsys.readouterr()
        assert complaint in printed.err
        assert not printed.out
