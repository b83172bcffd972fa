"""`etconform check` on a .pte or a .bpte, against a user's files."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from harness.cli import main
from harness.programs.files import load_program
from tests.programs.test_reading import FILES
from tests.support import run

U55_OUTPUT = load_program(FILES / "u55.pte").program.methods["forward"].outputs[0].quantization


@pytest.fixture(autouse=True)
def beside_the_samples(tmp_path, monkeypatch):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    """Returns the result, having checked that the exit status agrees with it."""

    def run(words):
        status = main(["check", "--json", *words.split()])
        printed = capsys.readouterr()
        assert status != 2, printed.err
        result = json.loads(printed.out)
        assert status == (result["verdict"] != "pass")
        return result

    return run


def edit(name, old, new):
    Path("edited" + Path(name).suffix).write_bytes(Path(name).read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("words", "target", "rule"),
    [
        ("cpu.pte --expected y.npy", "cpu", "close"),
        ("xnnpack.pte --expected y.npy", "xnnpack", "close"),
        ("cpu_data.pte --ptd cpu_data.ptd --expected y.npy", "cpu", "close"),
        ("xnnpack_data.pte --ptd xnnpack_data.ptd --expected y.npy", "xnnpack", "close"),
        ("xnnpack_int8.pte --expected y_xnnpack_int8.npy", "xnnpack_int8", "quantized_deep"),
        ("u55.pte --expected y_u55.npy", "u55", "quantized_deep"),
        ("u55_int8_io.pte --expected y_u55.npy", "u55", "quantized_deep"),
        ("u55.pte --rule quantized_chain --expected y_u55.npy", "u55", "quantized_chain"),
    ],
)
def test_a_sound_program_passes_on_its_own_target_and_wrong_outputs_fail(
    check, words, target, rule
):
    result = check(f"{words} --inputs x.npy")
    assert (result["verdict"], result["target"], result["rules"]) == ("pass", target, [rule])
    expected = np.load(name := words.split()[-1])
    expected.flat[7] += 1e-4 if rule == "close" else 20 * U55_OUTPUT.scale
    np.save(name, expected)
    result = check(f"{words} --inputs x.npy")
    assert result["verdict"] == "mismatch"
    assert result["message"].startswith("The device departs from the expected outputs")


def test_it_needs_no_torch_and_records_what_the_program_says():
    code = (
        "import sys; from harness.cli import main; main(sys.argv[1:]);"
        "assert 'torch' not in sys.modules"
    )
    words = "check u55_int8_io.pte --inputs x.npy --expected y_u55.npy --json"
    done = run(sys.executable, "-c", code, *words.split())
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert list(result["settings"].values()) == [
        "ethos-u55-64",
        "Sram_Only",
        "Ethos_U55_Deep_Embedded",
    ]
    assert (result["delegates"], result["memory"]["scratch"]) == (1, 768)
    assert "input 0 of forward were quantized to int8, with the program's own" in result["message"]


def test_integers_and_raw_files_are_taken_as_they_are(check):
    forward = load_program(Path("u55_int8_io.pte")).program.methods["forward"]
    for name, slot in (("x", forward.inputs[0]), ("y_u55", forward.outputs[0])):
        steps = np.rint(np.load(f"{name}.npy") / slot.quantization.scale)
        np.save(f"{name}.npy", (steps + slot.quantization.zero_point).clip(-128, 127).astype("i1"))
    np.load("x.npy").tofile("X.BIN")
    result = check("u55_int8_io.pte --inputs X.BIN --expected y_u55.npy")
    assert result["verdict"] == "pass" and "were quantized" not in result["message"]


def test_the_order_and_the_byte_order_of_a_file_change_nothing(check):
    np.save("x.npy", np.asfortranarray(np.load("x.npy").astype(">f4")))
    Path("cpu.pte").rename("model")
    assert check("model --inputs x.npy --expected y.npy")["verdict"] == "pass"


@pytest.mark.parametrize("program", ["u55", "u55_int8_io"])
@pytest.mark.parametrize(("gain", "verdict"), [(1.08, "inconclusive"), (2, "mismatch")])
def test_a_miss_that_quantization_could_explain_accuses_nobody(check, program, gain, verdict):
    np.save("y.npy", np.load("y.npy") * np.float32(gain + 0.01))
    result = check(f"{program}.pte --inputs x.npy --expected y.npy")
    assert result["verdict"] == verdict and "may be the float model's" in result["message"]


def test_outputs_of_zeros_prove_nothing(check):
    weights = bytearray(Path("cpu_data.ptd").read_bytes())
    base = int.from_bytes(weights[32:40], "little")
    Path("zeros.ptd").write_bytes(weights[:base] + bytes(len(weights) - base))
    np.save("zeros.npy", np.load("y.npy") * 0)
    words = "cpu_data.pte --ptd zeros.ptd --inputs x.npy --expected"
    assert check(f"{words} zeros.npy")["verdict"] == "invalid_case"
    assert check(f"{words} y.npy")["verdict"] == "mismatch"


def test_a_program_that_delegates_nothing_does_not_pass_for_an_npu(check):
    words = "cpu.pte --target u85 --inputs x.npy --expected y.npy"
    assert check(words)["verdict"] == "not_delegated"


def test_a_program_with_state_gets_its_calls_in_order(check):
    x = np.arange(4, dtype=np.float32)
    np.savez("in.npz", x, x, x)
    np.savez("out.npz", 2 + 2 * x, 2 + 4 * x, 1 + x)
    words = "counter.pte --inputs in.npz --expected out.npz --method forward --method forward"
    assert check(f"{words} --method peek")["verdict"] == "pass"
    assert "First wrong call: call 3" in check(f"{words} --method forward")["message"]
    np.savez("out.npz", *[2 + 2 * x] * 3)
    result = check("counter.pte --inputs in.npz --expected out.npz --fresh")
    assert result["verdict"] == "pass"
    assert "nothing that it writes there was tested" in result["message"]
    assert "No call runs the method 'peek'" in result["message"]
    result = check("uninitialized.pte --inputs in.npz --expected out.npz --fresh")
    assert result["verdict"] == "mismatch" and "stores no first value" in result["message"]


def test_every_bundled_case_of_every_method_counts(check):
    assert "16 elements of 4 calls" in check("counter.bpte")["message"]
    last = np.float32([2, 3, 4, 5])
    edit("counter.bpte", last.tobytes(), (last + 1).tobytes())
    assert "call 4, to peek" in check("edited.bpte")["message"]
    assert check("edited.bpte --method forward")["verdict"] == "pass"


def test_a_report_keeps_a_failure_that_replays(check, capsys):
    words = "xnnpack_data.pte --ptd xnnpack_data.ptd --inputs x.npy --expected y_u55.npy"
    result = check(f"{words} --report out")
    assert Path("out/model-xnnpack.html").exists() and Path("out/report.html").exists()
    assert main(["replay", f"out/{result['evidence']}"]) == 1
    assert "mismatch" in capsys.readouterr().out
    assert main(["check", "cpu.pte", "--report", "out"]) == 2
    assert Path("out", result["evidence"]).exists()
    Path("report.html").write_text("mine")
    assert main(["check", *words.split(), "--report", "."]) == 2
    assert Path("report.html").read_text() == "mine"


FLOATS = "--inputs x.npy --expected y.npy"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"absent.pte {FLOATS}", "There is no file absent.pte"),
        (f"short.pte {FLOATS}", "short.pte is cut short"),
        (f"foreign.pte {FLOATS}", "calls the back end Unknown_ackend"),
        (f"cpu_data.pte {FLOATS}", "nothing supplies '0.weight'"),
        (f"xnnpack_data.pte --ptd cpu_data.ptd {FLOATS}", "the file that was exported with it"),
        (f"cpu_data.pte --ptd cpu.pte {FLOATS}", "cpu.pte is not a data file"),
        (f"cpu.pte --ptd cpu_data.ptd {FLOATS}", "needs nothing from cpu_data.ptd"),
        (f"cpu.pte --method Foward {FLOATS}", "Did you mean 'forward'?"),
        (f"cpu.pte --method classes {FLOATS}", "only a constant"),
        ("cpu.pte --inputs x.npy", "nothing to compare"),
        ("cpu.pte --expected y.npy", "--inputs holds 0 values"),
        ("cpu.pte --inputs x.npy x.npy --expected y.npy", "forward takes 1 input (float32[1, 3"),
        (
            "cpu.pte --inputs y.npy --expected y.npy",
            "but input 0 of forward is float32[1, 3, 8, 8]",
        ),
        ("cpu.pte --inputs x.npy --expected x.npy", "but output 0 of forward is"),
        ("cpu.pte --inputs double.npy --expected y.npy", "Convert it to float32"),
        ("cpu.pte --inputs short.bin --expected y.npy", "has 10 bytes, where"),
        ("u55_int8_io.pte --inputs nan.npy --expected y.npy", "holds NaN"),
        (f"unscaled.pte {FLOATS}", "states no scale for it, so give it as int8"),
        (f"u55.pte --target u85 {FLOATS}", "compiled for the target 'u55', not for 'u85'"),
        (f"xnnpack.pte --target xnnpack_int8 {FLOATS}", "compiled for the target 'xnnpack'"),
        (f"u55.pte --device fvp {FLOATS}", "is set up for ethos-u55-128"),
        (f"cpu.pte --rule float {FLOATS}", "Give --model"),
        (f"cpu.pte --rule quantized {FLOATS}", "fits no output"),
        (f"cpu.pte --calibration x.npy {FLOATS}", "lowered already. Leave out --calibration"),
        (f"cpu.pte --model net.py:make {FLOATS}", "Leave out --expected"),
        ("net.py:make --target cpu --expected y.npy", "--expected is for a .pte"),
        ("net.py:make", "Add --target"),
    ],
)
def test_bad_input_is_refused_with_its_cause(capsys, words, cause):
    Path("short.pte").write_bytes(Path("u55.pte").read_bytes()[:3000])
    Path("short.bin").write_bytes(bytes(10))
    Path("foreign.pte").write_bytes(
        Path("xnnpack.pte").read_bytes().replace(b"XnnpackB", b"Unknown_")
    )
    Path("unscaled.pte").write_bytes(
        Path("u55_int8_io.pte").read_bytes().replace(b"_scale", b"_other")
    )
    np.save("double.npy", np.load("x.npy").astype(np.float64))
    np.save("nan.npy", np.load("x.npy") * np.nan)
    assert main(["check", *words.split()]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out
