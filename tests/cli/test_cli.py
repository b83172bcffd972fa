import json
import sys

import pytest

from harness import Tester
from harness.cli import main
from tests.modules import depthwise
from tests.support import BIN, run


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    for target in ("u85", "cpu"):
        tester = Tester(*depthwise(), target).quantize().export().to_edge().partition()
        tester.to_executorch().save(folder / target)
    return folder


def test_commands_that_lower_nothing_import_no_torch(bundles):
    bundle = str(bundles / "u85")
    commands = [
        ["--help"],
        ["doctor"],
        ["judge", bundle, f"{bundle}/expected"],
        ["disassemble", bundle],
    ]
    code = (
        "import sys; from harness.cli import main\n"
        f"print([main(words) for words in {commands!r}], 'torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", code).stdout.endswith("[0, 0, 0, 0] False\n")


def test_an_unknown_command_is_refused_with_a_guess(capsys):
    assert main(["jugde"]) == 2
    assert "Did you mean 'judge'?" in capsys.readouterr().err


def test_doctor_says_how_to_get_what_is_missing(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert main(["doctor", "--target", "u85"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "fvp missing FVP_Corstone_SSE-320 is not on PATH" in text
    assert "emulator ready" in text


def test_disassemble_lists_the_operations(bundles, capsys):
    assert main(["disassemble", str(bundles / "u85/program.pte")]) == 0
    listing = capsys.readouterr().out.lower()
    assert "delegate 1 of 1" in listing
    assert "u85" in listing
    assert "depthwise" in listing


def test_disassemble_refuses_what_it_cannot_list(bundles, tmp_path, capsys):
    program = (bundles / "u85/program.pte").read_bytes()
    (tmp_path / "cut.pte").write_bytes(program[: program.index(b"weight_data")])
    for path, cause in [
        (bundles / "cpu/program.pte", "has no Ethos-U delegate"),
        (bundles / "cpu/bundle.json", "is not an ExecuTorch program"),
        (tmp_path / "absent.pte", "No such file"),
        (tmp_path / "cut.pte", "cut off"),
    ]:
        assert main(["disassemble", str(path)]) == 2
        assert cause in capsys.readouterr().err


def test_run_finds_the_suites_from_any_folder(tmp_path):
    options = ["-k", "1x6x4x4", "--target", "cpu", "--report", "out"]
    finished = run(BIN / "etconform", "run", *options, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    result = json.loads((tmp_path / "out/results.jsonl").read_text())
    assert (
        result["id"] == "suites/test_depthwise_conv.py::test_depthwise_conv[2d_1x6x4x4_k2_m2-cpu]"
    )
    assert result["verdict"] == "pass"
