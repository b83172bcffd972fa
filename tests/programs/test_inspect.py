"""`etconform inspect`."""

import json
import sys

from harness.cli import main
from tests.programs.test_reading import FILES
from tests.support import run


def inspect(capsys, *words):
    assert main(["inspect", *map(str, words)]) == 0
    return capsys.readouterr().out


def test_it_needs_no_torch_and_prints_the_kernels_as_an_option():
    code = (
        "import sys; from harness.cli import main; main(sys.argv[1:]);"
        "assert not {'torch', 'executorch'} & {*sys.modules}"
    )
    done = run(sys.executable, "-c", code, "inspect", FILES / "u55.pte")
    assert done.returncode == 0, done.stderr
    for words in (
        "--select_ops_list=quantized_decomposed::dequantize_per_tensor.out,quantized_decomposed::q",
        "compiled for ethos-u55-64, Ethos_U55_Deep_Embedded, Sram_Only",
        "scratch: 768 bytes",
        "float32[1, 3, 8, 8], quantized to int8 with scale 0.0161663704 and zero point -1",
    ):
        assert words in done.stdout


def test_json(capsys):
    found = json.loads(inspect(capsys, FILES / "u55_int8_io.pte", "--json"))
    assert (found["kernels"], found["backends"]) == ([], ["EthosUBackend"])
    (output,) = found["methods"]["forward"]["outputs"]
    assert (output["dtype"], output["shape"]) == ("int8", [1, 4, 6, 6])
    assert [output["quantization"]["scale"]] == found["constant_methods"]["output0_scale"]


def test_state_and_bundled_cases(capsys):
    text = inspect(capsys, FILES / "counter.bpte")
    assert "total: float32[4], in arena 2, with a first value" in text
    assert "peek: 2" in text


def test_data_files(capsys):
    program = FILES / "cpu_data.pte"
    assert "must supply 4 names: 0.weight" in inspect(capsys, program)
    assert "all are in" in inspect(capsys, program, "--ptd", FILES / "cpu_data.ptd")
    assert "nothing supplies" in inspect(capsys, program, "--ptd", FILES / "xnnpack_data.ptd")


def test_a_programs_text_cannot_steer_the_terminal(capsys, tmp_path):
    data = (FILES / "cpu.pte").read_bytes()
    (tmp_path / "m.pte").write_bytes(data.replace(b"forward", b"\x1b[2Jabc"))
    assert r"Method \x1b[2Jabc" in inspect(capsys, tmp_path / "m.pte")
