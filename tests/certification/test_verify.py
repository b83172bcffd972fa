"""`etconform verify`, on the stored version-1 packages and on forgeries of them."""

import contextlib
import copy
import dataclasses
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Result
from harness.certification import must_pass
from harness.certification.assessment import Assessment, Assessor, Mark
from harness.cli import main
from harness.judging.rules import RULES
from tests.packages import LIST_1, V1, Package
from tests.servers import require
from tests.support import BIN, run

CONV = "2d_1x6x4x4_k2_m2"
WAIVER = b'format = 1\n[[waive]]\nsuite = "*"\ncase = "%s"\nreason = "Erratum 7"\n'


def verify(path, *options):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        return main(["verify", str(path), *map(str, options)]), text.getvalue()


@pytest.fixture
def u85():
    return Package(V1 / "u85.zip")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "package.zip"


def floats(edit, dtype=np.float32):
    return lambda data: edit(np.frombuffer(data, dtype)).astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("name", "where"), [("u85", "emulator (emulated)"), ("cpu", "host (host)")]
)
def test_a_version_1_package_verifies_without_torch(name, where):
    finished = run(BIN / "etconform", "verify", V1 / f"{name}.zip", PYTHONPROFILEIMPORTTIME=1)
    assert finished.returncode == 0, finished.stdout
    assert f"Verified: {name}, smoke tier, on {where}, under list 1" in finished.stdout
    assert ("certify no hardware" in finished.stdout) == (name == "u85")
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "numpy" in imported
    assert not {"torch", "executorch", "pytest"} & imported


def test_dynamic_quantization_under_list_1_keeps_the_bounds_that_it_had():
    assert verify(LIST_1 / "xnnpack_dynamic.zip")[0] == 0
    package = Package(LIST_1 / "xnnpack_dynamic_attempts.zip")
    listed = must_pass.must_pass(1, "xnnpack_dynamic", "standard")
    assert listed.sha256 == package.manifest["must_pass"]["sha256"]
    assessor = Assessor(listed, {name: len(package[name]) for name in package}, package.get, ())
    found = [assessor.assess(listed.cases[r["id"]], Result(**r)) for r in package.results]
    assert found == [Assessment(Mark.PASSED)] * 3


def test_the_lists_limits_hold_whatever_the_installed_ones_are(u85, path, monkeypatch):
    rule = RULES["quantized"]
    monkeypatch.setitem(RULES, rule.name, dataclasses.replace(rule, max_quantization_noise=0))
    status, text = verify(V1 / "u85.zip")
    assert (status, "It met the cases and limits of list 1" in text) == (0, True)
    monkeypatch.setitem(RULES, rule.name, dataclasses.replace(rule, max_quantization_noise=9))
    for name in ("outputs", "expected", "references/pytorch_graph"):
        u85.change(CONV, f"{name}/0/0.bin", floats(lambda values: values[::-1]))
    status, text = verify(u85.reseal().save(path))
    assert (status, "departs from the float model" in text) == (1, True)


def test_a_list_1_package_may_hold_a_statement_in_utf_16(u85, path):
    u85["statement.toml"] = 'format = 1\nvendor = "Zoë"\nproduct = "NPU"\n'.encode("utf-16")
    status, said = verify(u85.reseal().save(path))
    assert (status, "Zoë" in said) == (0, True), said


def test_resealing_alone_is_no_finding(u85, path):
    """Or the forgeries below would prove nothing."""
    assert verify(u85.reseal().save(path))[0] == 0


@pytest.mark.parametrize(
    ("required", "status"), [("emulator", 0), ("emulated", 0), ("fvp", 1), ("hardware", 1)]
)
def test_a_required_device(required, status):
    assert verify(V1 / "u85.zip", "--require-device", required)[0] == status


def test_any_file_changed_or_missing_is_named(u85, path):
    first = u85.results[0]["evidence"]
    for name in [path for path in u85 if "/" not in path or path.startswith(first)]:
        changed, short = copy.copy(u85), copy.copy(u85)
        changed[name] = b"?" + u85[name][1:] + b"?"
        del short[name]
        for word, package in (("changed", changed), ("missing", short)):
            status, text = verify(package.save(path))
            assert status == 1
            assert "signature" in text if name.endswith(".sig") else f"{word}: {name}" in text


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_file_twice(u85, path):
    with zipfile.ZipFile(u85.save(path), "a") as package:
        package.writestr("results.jsonl", u85["results.jsonl"])
    assert verify(path) == (1, "Problem:   repeated: results.jsonl\nNOT VERIFIED: 1 problem\n")


def other_rule(package):
    package.edit_bundle(CONV, lambda bundle: bundle["rules"][0].update(name="quantized_deep"))
    package.result(CONV)["rules"] = ["quantized_deep"]


def in_bundle(edit):
    return lambda package: package.edit_bundle(CONV, edit)


def in_result(**changes):
    return lambda package: package.result(CONV).update(changes)


def in_file(name, edit, dtype=np.float32):
    return lambda package: package.change(CONV, name, floats(edit, dtype))


def add_file(name):
    return lambda package: package.update({name.format(package.result(CONV)["evidence"]): b"x"})


def retried_after_a_mismatch(package):
    result = package.result(CONV)
    result["earlier_attempts"] = [result | {"verdict": "mismatch"}]


def another_cases_files(package):
    result, other = package.result(CONV), package.result("add")
    result["evidence"], other["evidence"] = other["evidence"], result["evidence"]


def everything_follows_the_device(package):
    """The forger replaces each reference with the wrong outputs, so that all the links hold."""
    folder = package.result(CONV)["evidence"] + "/"
    for name in [path.removeprefix(folder) for path in package if path.startswith(folder)]:
        if name.startswith(("outputs", "expected", "references")) and "/bound/" not in name:
            dtype = np.float64 if "float64" in name else np.float32
            package.change(CONV, name, floats(lambda values: values[::-1], dtype))


def no_float_model(package):
    package.edit_bundle(CONV, lambda b: [s["references"].pop("float_model") for s in b["sets"]])
    for name in [n for n in package if f"{CONV}-" in n and "/float_model/" in n]:
        del package[name]


def grid(**changes):
    return in_bundle(lambda bundle: bundle["rules"][0]["grid"].update(changes))


def in_program(edit):
    return lambda package: package.replace_program(CONV, edit(package.program(CONV)))


def with_npu(program, configuration):
    """Changes the NPU that the command stream names, and leaves the compile specs alone."""
    start = program.index(b"COP1") + 8
    return program[:start] + configuration.to_bytes(4, "little") + program[start + 4 :]


def program_of(target, case, **changes):
    def forge(package):
        package.replace_program(CONV, Package(V1 / f"{target}.zip").program(case))
        package.result(CONV).update(changes)

    return forge


def no_kind_of_device(package):
    package.manifest["devices"][0]["kind"] = None
    for result in package.results:
        result["device_kind"] = None


ERROR_MAP = {"output": 0, "label": "", "shape": [1], "planes": [["9"]], "cell": [1, 1, 1]}
FORGERIES = [
    ("u85", in_result(delegates=0), "Nothing was delegated|has 0 delegate calls, expected"),
    ("u85", in_result(delegates=2), "has 1 delegate calls, not 2"),
    ("u85", in_result(delegates=None), "has 1 delegate calls, not None"),
    ("cpu", in_result(delegates=1), "has 0 delegate calls, not 1"),
    ("u85", in_result(left_on_cpu=["aten.convolution.default"]), "Left on the CPU"),
    ("u85", in_result(differs_from=["fvp"]), "its outputs differ from those of: fvp"),
    ("u85", in_result(stage="export"), "it ended at the stage export"),
    ("u85", in_result(link="device"), "it names a broken link"),
    ("u85", in_result(error_map=ERROR_MAP | {"largest": 1, "unit": None}), "a map of errors"),
    ("u85", in_result(facts={"target_did": "crash"}), "its facts give the verdict crash"),
    ("u85", in_result(errors={"device": [{"max_steps": 200}]}), "it states 200 for max_steps"),
    ("cpu", in_result(errors={"device": [{"max_abs": None}]}), "it states inf for max_abs"),
    ("u85", in_result(program_bytes=1), "bytes, not 1"),
    ("u85", no_kind_of_device, "what kind of device"),
    ("u85", in_program(lambda data: b""), "is no ExecuTorch program"),
    ("cpu", in_program(lambda data: b"junk" * 500), "is no ExecuTorch program"),
    ("cpu", in_program(lambda data: data[:8] + b"junk" * 500), "is no ExecuTorch program"),
    ("u85", in_program(lambda data: data[:-1]), "is no ExecuTorch program"),
    ("u85", in_program(lambda data: data.replace(b"forward", b"reverse")), "no method 'forward'"),
    ("u85", in_program(lambda data: data.replace(b"EthosU", b"Others")), "calls OthersBackend"),
    ("cpu", in_result(left_on_cpu=[]), "runs aten::convolution.out on the CPU"),
    ("u85", in_program(lambda data: data.replace(b"DRAM_Mid", b"DRAM_Low")), "DRAM_Low, not"),
    ("u85", in_program(lambda data: data.replace(b"vela_bin", b"some_bin")), "no output of Vela"),
    ("u85", in_program(lambda data: with_npu(data, 0x2 << 28 | 0x18)), "ethos-u85-256, not"),
    ("u85", in_program(lambda data: with_npu(data, 0x2 << 28 | 8)), "stream of its program cannot"),
    ("u85", in_program(lambda data: with_npu(data, 7)), "not compiled for an Ethos-U85"),
    ("u85", program_of("u85", "add"), "its program has 2 inputs, and its bundle 1"),
    ("u85", program_of("u85", "1d_1x3x14_k7_p3"), "input 0 is float32[1, 3, 14], not"),
    ("u85", program_of("cpu", CONV), "has 0 delegate calls, not 1"),
    ("u85", program_of("cpu", CONV, delegates=0), "did not delegate what the list demands"),
    ("cpu", program_of("u85", CONV, delegates=1), "which is not cpu's back end"),
    ("u85", lambda p: p.results.pop(), "missing: a result for"),
    ("u85", lambda p: p.results.append(p.results[0]), "repeated: 2 results"),
    ("u85", lambda p: p.results.append(p.results[0] | {"id": "mine"}), "extra: a result for mine"),
    ("u85", add_file("notes.txt"), "extra: notes.txt"),
    ("u85", add_file("cases/mine/1/log.txt"), "extra: cases/mine/1"),
    ("u85", add_file("{}/outputs/0/1.bin"), "outputs/0/1.bin"),
    ("u85", lambda p: p.pop(p.result(CONV)["evidence"] + "/outputs/2/0.bin"), "missing: cases/"),
    ("u85", lambda p: p.pop(p.result(CONV)["evidence"] + "/bundle.json"), "missing: cases/"),
    ("u85", in_file("outputs/1/0.bin", lambda x: x[::-1]), "recorded as a pass"),
    ("u85", in_file("outputs/1/0.bin", lambda x: x[1:]), "recorded as a pass"),
    ("u85", in_file("inputs/0/0.bin", lambda x: x / 2), "changed case"),
    ("u85", in_bundle(lambda b: b["sets"][0].update(in_range=False)), "changed case"),
    ("u85", everything_follows_the_device, "swapped reference"),
    ("cpu", everything_follows_the_device, "swapped reference"),
    ("u85", other_rule, "loosened rule: output 0 has 'quantized_deep', and the list 'quantized'"),
    ("u85", in_bundle(lambda b: b.update(tosa_rule="quantized")), "loosened rule: against the"),
    ("u85", in_bundle(lambda b: b.update(expected_from="files")), "swapped reference|changed"),
    ("u85", in_bundle(lambda b: b["sets"][1].update(continues=True)), "changed"),
    ("u85", grid(scale=1.0), "loosened rule"),
    ("u85", grid(scale=1e-320), "loosened rule"),
    ("u85", grid(zero_point=10**30), "loosened rule"),
    ("u85", no_float_model, "changed case|swapped reference|loosened rule"),
    ("cpu", in_file("references/bound/0/0.bin", lambda x: x * 3, np.float64), "loosened rule"),
    ("cpu", in_file("references/bound/0/0.bin", lambda x: -x, np.float64), "loosened rule"),
    ("cpu", in_file("references/float64/0/0.bin", lambda x: x * 1.01, np.float64), "recorded as"),
    ("u85", lambda p: p.manifest["limits"]["quantized"].update(max_steps=2), "loosened rule"),
    ("u85", lambda p: p.manifest["must_pass"].update(version=9999), "unknown list"),
    ("u85", lambda p: p.manifest["must_pass"].update(sha256="0" * 64), "unknown list"),
    ("u85", lambda p: p.manifest.update(tier="full"), "unknown list"),
    ("u85", lambda p: p.manifest.update(target="u55"), "unknown list"),
    ("u85", lambda p: p.manifest.update(target="mine"), "unknown list"),
    ("u85", lambda p: p.manifest["devices"][0].update(kind="hardware"), "different devices"),
    ("u85", lambda p: p.manifest["options"].update(lowering_cache=True), "shortcut"),
    ("u85", in_result(shortcuts=["cache"]), "it used a shortcut: cache"),
    ("u85", in_result(seed=1), "its seed is 1"),
    ("u85", in_result(program_sha256="0" * 64), "differ in program_sha256"),
    ("u85", in_result(verdict="mismatch", expected=True), "excuse nothing"),
    ("u85", in_result(verdict="unsupported", stage="partition"), "unsupported at partition"),
    ("u85", in_result(verdict="not_run"), "not_run at"),
    ("u85", retried_after_a_mismatch, "repeated after mismatch"),
    ("u85", another_cases_files, "differ in id"),
]


@pytest.mark.parametrize(("target", "forge", "finding"), FORGERIES, ids=[f[2] for f in FORGERIES])
def test_a_forgery_with_fitting_checksums(target, forge, finding, path):
    package = Package(V1 / f"{target}.zip")
    forge(package)
    status, text = verify(package.reseal().save(path))
    assert status == 1, text
    assert any(wording in text for wording in finding.split("|")), text


def test_a_waiver_excuses_a_failure_and_is_shown(u85, path):
    u85.result(CONV)["verdict"] = "mismatch"
    u85["waivers.toml"] = WAIVER % CONV.encode()
    assert "does not name the cases" in verify(u85.reseal().save(path))[1]
    u85.manifest["waived"] = {u85.result(CONV)["id"]: "Erratum 7"}
    status, text = verify(u85.reseal().save(path))
    assert status == 0
    assert f"Waived:    depthwise_conv/{CONV}: Erratum 7" in text
    assert "with 1 waived" in text
    u85["waivers.toml"] += b'verdict = "crash"'
    assert verify(u85.reseal().save(path))[0] == 1


def test_a_looser_rule_is_waived_only_in_so_many_words(u85, path):
    other_rule(u85)
    u85["waivers.toml"] = WAIVER % CONV.encode()
    u85.manifest["waived"] = {u85.result(CONV)["id"]: "Erratum 7"}
    assert verify(u85.reseal().save(path))[0] == 1
    u85["waivers.toml"] += b'verdict = "pass"'
    status, text = verify(u85.reseal().save(path))
    assert (status, "Erratum 7 [loosened rule" in text) == (0, True)


def test_waiving_everything_verifies_nothing(u85, path):
    for result in u85.results:
        result["verdict"] = "mismatch"
    u85["waivers.toml"] = WAIVER % b"*"
    u85.manifest["waived"] = {result["id"]: "Erratum 7" for result in u85.results}
    assert "no case passed" in verify(u85.reseal().save(path))[1]


def test_signatures(u85, path, tmp_path):
    keygen = require("ssh-keygen", "openssh-client")
    trusted = ("--allowed-signers", V1 / "allowed_signers")
    assert "good, by conformance@example.com" in verify(V1 / "u85.zip", *trusted)[1]
    assert "whose key that is was not checked" in verify(V1 / "u85.zip")[1]
    assert verify(V1 / "cpu.zip", *trusted)[0] == 1
    run(keygen, "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    (tmp_path / "others").write_text("other " + (tmp_path / "key.pub").read_text())
    assert "does not allow" in verify(V1 / "u85.zip", "--allowed-signers", tmp_path / "others")[1]
    u85["statement.toml"] = u85["statement.toml"].replace(b"Example", b"Another")
    status, text = verify(u85.reseal(unsign=False).save(path))
    assert (status, "bad signature" in text) == (1, True)


def test_any_name_prints_in_an_ascii_locale(u85, path):
    u85["statement.toml"] = 'format = 1\nproduct = "p"\nvendor = "Zoë"'.encode()
    finished = run(BIN / "etconform", "verify", u85.reseal().save(path), PYTHONIOENCODING="ascii")
    assert (finished.returncode, "Vendor:    Zo" in finished.stdout) == (0, True)


def test_a_packages_text_cannot_forge_a_line(u85, path):
    u85["statement.toml"] = b'format = 1\nproduct = "p"\nvendor = "v\\nRan on: board\\u001b[2J"'
    assert "Vendor:    v\\nRan on: board\\x1b[2J\n" in verify(u85.reseal().save(path))[1]


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "cases/../../x", "a\\..\\x", "C:x", "a\nb"])
def test_a_path_that_escapes_is_refused(u85, path, name):
    u85[name] = b"x"
    status, text = verify(u85.save(path))
    assert (status, "could escape" in text) == (2, True)


def test_links_and_other_methods_are_refused(u85, path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    for entry, data, method, complaint in [
        (link, b"target", zipfile.ZIP_STORED, "is a link"),
        ("x", b"x", zipfile.ZIP_BZIP2, "other than deflate"),
    ]:
        with zipfile.ZipFile(u85.save(path), "a") as package:
            package.writestr(entry, data, method, 1)
        status, text = verify(path)
        assert (status, complaint in text) == (2, True)


def test_a_newer_or_damaged_package_is_refused_by_name(u85, path):
    u85.results[0]["format"] = 99
    assert "package.zip/results.jsonl, line 1 has format 99" in verify(u85.reseal().save(path))[1]
    u85["manifest.json"] = json.dumps({"format": 3}).encode()
    status, text = verify(u85.save(path))
    assert (status, "package.zip/manifest.json has format 3" in text) == (2, True)
    path.write_bytes((V1 / "u85.zip").read_bytes()[:5000])
    status, text = verify(path)
    assert (status, "package.zip is damaged" in text) == (2, True)


@settings(max_examples=60)
@given(place=st.integers(1, 8000), byte=st.integers(0, 255))
def test_damage_to_the_zips_directory_never_gives_a_traceback(tmp_path_factory, place, byte):
    data = bytearray((V1 / "cpu.zip").read_bytes())
    data[-place] = byte
    (damaged := tmp_path_factory.getbasetemp() / "damaged.zip").write_bytes(data)
    status, text = verify(damaged)
    assert {0: "Verified", 1: "NOT VERIFIED", 2: "damaged.zip"}[status] in text
