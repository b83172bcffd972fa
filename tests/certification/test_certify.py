"""`etconform certify`, and the must-pass lists."""

import dataclasses
import hashlib
import json
import lzma
import sys
import zipfile

import numpy as np
import pytest

from harness import UsageError
from harness.certification import must_pass
from harness.certification.contradictions import BACKEND_IDS
from harness.certification.fingerprint import fingerprint
from harness.certification.packing import Submission, pack
from harness.certification.vendor_files import parse_waivers
from harness.certification.verification import verify
from harness.cli import main
from harness.interfaces.registry import load_target
from harness.judging.rules import RULES
from tests.bundles import bundle_of, random_outputs
from tests.packages import V1, Package
from tests.servers import require
from tests.support import BIN, ON_1_5, ROOT, run

WAIVER = 'format = 1\n[[waive]]\nsuite = "embedding"\ncase = "small"\nreason = "Erratum 7"\n'


def test_a_signed_package_from_a_real_run(tmp_path):
    run(require("ssh-keygen", "openssh-client"), "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    (tmp_path / "signers").write_text("vendor " + (tmp_path / "key.pub").read_text())
    options = ["--target=u85", "--device=emulator", "--tier=smoke", "--out=u85.zip", "--sign=key"]
    options += ["--statement", V1 / "statement.toml"]
    finished = run(BIN / "etconform", "certify", *options, cwd=tmp_path, PYTEST_ADDOPTS="-k none")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"key", "key.pub", "signers", "u85.zip"}
    found = verify(tmp_path / "u85.zip", allowed_signers=tmp_path / "signers")
    assert found.problems == []
    assert [result.id for result in found.results] == sorted(must_pass.newest("u85", "smoke").cases)
    assert len(found.manifest.devices[0].identity["runner_sha256"]) == 64
    package = Package(tmp_path / "u85.zip")
    assert b"Example Silicon" in package["report.html"]
    paths = [str(path).encode() for path in (tmp_path, ROOT, sys.prefix)]
    assert [name for name, data in package.items() if any(path in data for path in paths)] == []


@pytest.mark.parametrize("waivers", ["", WAIVER])
def test_a_failure_is_packed_and_only_a_waiver_excuses_it(tmp_path, waivers):
    with zipfile.ZipFile(V1 / "cpu.zip") as package:
        package.extractall(tmp_path)
    stored = Package(V1 / "cpu.zip")
    stored.result("small").update(verdict="mismatch", message="Wrong")
    (tmp_path / "results.jsonl").write_bytes(stored.reseal()["results.jsonl"])
    documents = {"waivers.toml": waivers.encode()} if waivers else {}
    parsed = parse_waivers(waivers.encode(), tmp_path) if waivers else ()
    listed, cpu = must_pass.must_pass(1, "cpu", "smoke"), load_target("cpu", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "harness.certification.packing.toolchain", lambda: stored.manifest["toolchain"]
        )
        patch.setattr("harness.certification.packing.installed_limits", lambda: listed.limits)
        submission = Submission(cpu, "host", "smoke", listed, 60, None, parsed, documents, None)
        pack(submission, tmp_path, tmp_path / "new.zip")
    problems = [] if waivers else ["embedding/small: mismatch at compare: Wrong"]
    assert verify(tmp_path / "new.zip").problems == problems
    # The page is made apart from the evidence that it links to.
    assert b'["bundle","bundle.json"]' in Package(tmp_path / "new.zip")["report.html"]
    for name in ("report.html", "junit.xml", "summary.md"):
        assert (b"Erratum 7" in Package(tmp_path / "new.zip")[name]) == bool(waivers)


@pytest.mark.parametrize(
    ("options", "text", "complaint"),
    [
        (["--waivers=file"], WAIVER.replace("Erratum 7", " "), "file: waive[0].reason"),
        (["--waivers=file"], WAIVER.replace("small", "smal"), "names no case that is listed"),
        (["--waivers=file"], WAIVER + 'target = "CPU"', "Did you mean 'cpu'?"),
        (["--waivers=file"], WAIVER.replace("= 1", "= 2"), "file has format 2"),
        (["--waivers=file"], WAIVER.replace("e = ", "e =\u00a0"), "(at line 3, column"),
        (["--waivers=file"], f"```toml\n{WAIVER}```", "(at line 1, column 1)"),
        (["--waivers=file"], WAIVER + 'verdict = "wrong"', "not 'wrong'"),
        (["--waivers=absent"], "", "absent: No such file"),
        (["--statement=file"], 'format = 1\nvendor = "v"', "file: product: missing"),
        (["--statement=file"], "format = 2", "file has format 2"),
        (["--sign=file"], "no key", "Cannot sign with file"),
        (["--device=emulator"], "", "There is no device 'emulator' for cpu"),
        (["--target=u85"], "", "one target on one device"),
        (["--out=file"], "", "file exists"),
    ],
)
def test_bad_input_is_refused_before_any_case(
    tmp_path, monkeypatch, capsys, options, text, complaint
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text(text)
    assert main(["certify", "--target=cpu", "--out=cpu.zip", *options]) == 2
    assert complaint in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.skipif(ON_1_5, reason="the list is made with ExecuTorch 1.6")
@pytest.mark.parametrize(
    "processor",
    [
        {},
        pytest.param(
            {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"},
            marks=pytest.mark.long,
        ),
    ],
    ids=["this_processor", "one_without_avx"],
)
def test_the_newest_list_is_not_stale(processor):
    finished = run(
        sys.executable, "-m", "harness.suites.must_pass", "--check", cwd=ROOT, **processor
    )
    assert finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-3000:]


def test_no_list_is_gone_and_no_released_list_has_changed():
    versions = must_pass.versions()
    assert versions == list(range(1, len(versions) + 1))
    released = versions[: must_pass.NEWEST_RELEASED]
    digests = [hashlib.sha256(must_pass.list_path(n).read_bytes()).hexdigest() for n in released]
    assert digests == ["61a00156a7109a7fc4af22c4749fa2e69e0676acdabf34e57119ef9b96466baf"]


@pytest.mark.parametrize("version", must_pass.versions())
def test_every_limit_that_a_list_states_is_applied(version):
    """Old packages are judged by these names, so no rule or limit may be renamed or removed."""
    listed = must_pass.must_pass(version, "u85", "smoke")
    for name, limits in listed.limits.items():
        assert limits.items() <= dataclasses.asdict(listed.rules[name]).items()


@pytest.mark.parametrize("version", must_pass.versions())
def test_each_listed_target_has_a_known_back_end(version):
    targets = {name for case in must_pass.read_stored(version)["cases"] for name in case["on"]}
    assert {name.partition("_")[0] for name in targets} <= BACKEND_IDS.keys()


def test_rules_that_are_not_the_lists_are_refused_before_any_case(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(RULES, "quantized", dataclasses.replace(RULES["quantized"], max_steps=2))
    assert main(["certify", "--target=cpu", f"--out={tmp_path}/cpu.zip"]) == 2
    assert "other limits than must-pass list" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_newer_or_damaged_list_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(must_pass, "FOLDER", tmp_path)
    (tmp_path / "1.json.xz").write_bytes(lzma.compress(json.dumps({"format": 99}).encode()))
    (tmp_path / "2.json.xz").write_bytes(b"?")
    for version, complaint in ((1, "1.json.xz has format 99"), (2, "2.json.xz is damaged")):
        with pytest.raises(UsageError, match=complaint):
            must_pass.read_stored(version)


@pytest.mark.parametrize("seed", range(20))
def test_a_fingerprint_allows_rounding_and_no_fault(seed):
    outputs = random_outputs("float", (4, 50), seed)
    sets = bundle_of("float", outputs).sets

    def is_alike(edit):
        edited = bundle_of("float", [edit(output).astype(np.float32) for output in outputs]).sets
        other = [
            dataclasses.replace(new, inputs=old.inputs)
            for new, old in zip(edited, sets, strict=True)
        ]
        assert fingerprint(other).digest == fingerprint(sets).digest
        return fingerprint(sets).has_outputs_of(fingerprint(other))

    assert is_alike(lambda x: np.nextafter(x, np.float32(9)))
    for fault in (lambda x: x * 1.01, lambda x: x + 0.02, lambda x: np.roll(x, 1), np.negative):
        assert not is_alike(fault)
