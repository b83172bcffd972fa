"""`certify` overwrites and deletes only what it made, and packs only what may be sent out."""

import json
import zipfile

import pytest

from harness import Result
from harness.certification import disclosure, must_pass
from harness.certification.verification import verify
from harness.cli import certify, main
from harness.reports.run_folder import RunFolder
from tests.packages import V1, Package

STORED = Package(V1 / "cpu.zip")
ATTEMPT = STORED.results[0]["evidence"]
CERTIFY = ["certify", "--target=cpu", "--tier=smoke", "--out=cpu.zip"]


@pytest.fixture
def during_the_run(tmp_path, monkeypatch):
    """Replaces the run of the cases with a stored one. Takes what else happens meanwhile."""
    monkeypatch.chdir(tmp_path)
    listed = must_pass.must_pass(1, "cpu", "smoke")
    monkeypatch.setattr(must_pass, "newest", lambda target, tier, profile: listed)
    monkeypatch.setattr(must_pass, "installed_limits", lambda: listed.limits)
    packing = "harness.certification.packing"
    monkeypatch.setattr(f"{packing}.installed_limits", lambda: listed.limits)
    monkeypatch.setattr(f"{packing}.toolchain", lambda: STORED.manifest["toolchain"])

    def arrange(meanwhile):
        def run_cases(options, submission, work):
            folder = RunFolder(work, {})
            folder.begin()
            folder.close(finished=True)
            with zipfile.ZipFile(V1 / "cpu.zip") as package:
                package.extractall(work, [n for n in STORED if n.startswith(("cases/", "results"))])
            meanwhile(work)

        monkeypatch.setattr(certify, "_run_cases", run_cases)

    return arrange


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_only_the_package_is_left(during_the_run, tmp_path):
    during_the_run(lambda work: None)
    assert main(CERTIFY) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["cpu.zip"]


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize("name", ["notes.txt", "run.json", "results.jsonl", "package.zip", ""])
def test_someone_elses_folder_or_file_is_refused(during_the_run, tmp_path, name, resume, capsys):
    during_the_run(lambda work: pytest.fail("a case ran"))
    (path := tmp_path / "cpu.zip.work" / name).parent.mkdir(exist_ok=True)
    path.write_text("{}")
    before = contents(tmp_path)
    assert main([*CERTIFY, *resume]) == 2
    assert "cpu.zip.work" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("link", "target"), [("cpu.zip", "absent"), ("cpu.zip.work", "mine")])
def test_a_link_is_not_written_through(during_the_run, tmp_path, link, target):
    during_the_run(lambda work: pytest.fail("a case ran"))
    (tmp_path / "mine").mkdir()
    (tmp_path / link).symlink_to(target)
    assert main([*CERTIFY, "--resume"]) == 2
    assert (tmp_path / link).is_symlink()
    assert contents(tmp_path) == {}


def test_what_someone_adds_to_the_run_is_neither_packed_nor_deleted(during_the_run, tmp_path):
    added = ["notes.txt", "package.zip", f"{ATTEMPT}/notes.txt", f"{ATTEMPT}/inputs/0/mine.bin"]
    (outside := tmp_path / "outside/1/log.txt").parent.mkdir(parents=True)
    outside.write_text("Private")

    def add(work):
        for name in added:
            (work / name).write_text("Private")
        (work / "cases/linked").symlink_to(tmp_path / "outside")
        (work / ATTEMPT / "inputs/0/7.bin").symlink_to(outside)

    during_the_run(add)
    assert main(CERTIFY) == 0
    assert not any(b"Private" in data for data in Package(tmp_path / "cpu.zip").values())
    left = contents(tmp_path / "cpu.zip.work")
    assert left == dict.fromkeys([*added, f"{ATTEMPT}/inputs/0/7.bin"], b"Private")
    assert outside.exists()


def test_a_file_that_takes_the_packages_name_meanwhile_is_kept(during_the_run, tmp_path, capsys):
    during_the_run(lambda work: (tmp_path / "cpu.zip").write_text("Mine"))
    assert main(CERTIFY) == 2
    assert "Move it away, and add --resume" in capsys.readouterr().err
    assert (tmp_path / "cpu.zip").read_text() == "Mine"
    assert (tmp_path / "cpu.zip.work" / ATTEMPT / "program.pte").exists()


@pytest.mark.parametrize(
    ("verdict", "stage"),
    [
        ("lowering_error", "partition"),
        ("invalid_case", "eager"),
        ("infra_error", "compare"),
        ("not_run", "run"),
    ],
)
def test_a_tools_message_stays_with_the_vendor(during_the_run, tmp_path, verdict, stage):
    def fail(work):
        failure = {"verdict": verdict, "stage": stage, "message": "/home/alice"}
        results = [STORED.results[0] | failure, *STORED.results[1:]]
        (work / "results.jsonl").write_text("".join(json.dumps(r) + "\n" for r in results))

    during_the_run(fail)
    assert main(CERTIFY) == 1
    assert not any(b"alice" in data for data in Package(tmp_path / "cpu.zip").values())
    (problem,) = verify(tmp_path / "cpu.zip").problems
    assert f"{verdict} at {stage}: The message is left out" in problem
    (logs,) = tmp_path.glob("cpu.zip.logs-*")
    assert "/home/alice" in (logs / "results.jsonl").read_text()


def test_a_devices_identity_says_what_it_is_and_not_where_or_whose():
    identity = {"os": "Linux 6.1.0-alice", "chipset": "E9955", "simulator": "/opt/fvp fails"}
    identity |= {"build": "eng.alice.2026", "serial": "R5C", "launcher": "env KEY=1", "new": "?"}
    result = Result(**STORED.results[0] | {"device_identity": identity})
    shown = disclosure.disclosed(result, "smoke", "host").device_identity
    assert shown == {"os": "Linux 6.1.0", "chipset": "E9955", "launcher": "used"}


def test_each_field_of_a_result_is_known_to_be_safe_or_is_withheld():
    """A new field belongs in COPIED_FIELDS if no tool, device or lab file can write to it."""
    withheld = {"cause", "message", "device_identity", "repeat", "earlier_attempts", "expectation"}
    withheld |= {"why_on_cpu"}
    assert Result.model_fields.keys() - disclosure.COPIED_FIELDS == withheld
