"""Reading the sample .pte, .bpte and .ptd files, whole and damaged."""

import contextlib
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.errors import UsageError
from harness.core.values import Spec
from harness.programs.bpte import read_bundled_program
from harness.programs.files import load_data_file, load_program
from harness.programs.flatbuffer import Flatbuffer, FormatError
from harness.programs.program import Arithmetic
from harness.programs.ptd import data_problems, read_data_file
from harness.programs.pte import read_program
from tests.modules import Call

FILES = Path(__file__).parent / "files"
READERS = {".pte": read_program, ".bpte": read_bundled_program, ".ptd": read_data_file}
SAMPLES = sorted(path for path in FILES.iterdir() if path.suffix in READERS)


def program(name):
    return load_program(FILES / f"{name}.pte").program


def test_kernels_constants_and_planned_memory():
    cpu = program("cpu")
    assert cpu.kernels == ["aten::convolution.out", "aten::relu.out"]
    assert cpu.memory == {"constants": 4 * (108 + 4 + 16 + 4), "planned": 1920}
    assert cpu.methods["classes"].is_constant
    assert cpu.methods["classes"].outputs[0].constant.array == 10
    assert not cpu.methods["forward"].is_stateful


@pytest.mark.parametrize(
    ("name", "outputs"),
    [("u55", "y_u55"), ("u55_int8_io", "y_u55"), ("xnnpack_int8", "y_xnnpack_int8")],
)
def test_scales_from_kernels_from_constant_methods_and_from_inside_xnnpack(name, outputs):
    forward = program(name).methods["forward"]
    entering, leaving = forward.inputs[0].quantization, forward.outputs[0].quantization
    assert entering.scale == pytest.approx(np.ptp(np.load(FILES / "x.npy")) / 255, rel=0.05)
    steps = np.load(FILES / f"{outputs}.npy") / leaving.scale + leaving.zero_point
    assert np.abs(steps - np.rint(steps)).max() < 1e-4
    assert (steps.min(), steps.max()) == pytest.approx((leaving.low, leaving.high), abs=2)
    assert forward.delegate_calls[0].arithmetic == {Arithmetic.INT8}


def test_a_float_program_has_no_scales():
    forward = program("xnnpack").methods["forward"]
    assert forward.outputs[0].quantization is None
    assert not forward.delegate_calls[0].arithmetic


def test_an_ethos_u_delegate_states_its_npu_and_its_scratch():
    (delegate,) = program("u55").delegate_calls()
    assert delegate.settings == {
        "npu": "ethos-u55-64",
        "system_config": "Ethos_U55_Deep_Embedded",
        "memory_mode": "Sram_Only",
    }
    assert delegate.scratch_bytes == 768


def test_state_with_and_without_a_name_and_a_first_value():
    methods = program("counter").methods
    assert methods["forward"].state == methods["peek"].state
    (shared,), (plain,) = methods["peek"].state, program("uninitialized").methods["forward"].state
    assert (shared.name, shared.place, shared.initialized) == ("total", (2, 0), True)
    assert (str(plain.spec), plain.name, plain.initialized) == ("float32[4]", "", False)


def test_the_cases_of_a_bundled_program():
    cases = load_program(FILES / "counter.bpte").cases
    assert [case.method for case in cases] == ["forward", "forward", "peek", "peek"]
    assert cases[1].inputs[0].array.tolist() == [2, 4, 6, 8]
    assert cases[1].expected[0].array.tolist() == [8, 14, 20, 26]


@pytest.mark.parametrize(("name", "other"), [("cpu", "xnnpack"), ("xnnpack", "cpu")])
def test_only_a_programs_own_data_file_supplies_it(name, other):
    def problems(*names):
        paths = [FILES / f"{name}_data.ptd" for name in names]
        return load_program(FILES / f"{name}_data.pte", paths).data_problems()

    assert not program(name).needed_data
    assert len(program(f"{name}_data").needed_data) == 4
    assert problems(name) == problems(name, other) == problems(name, name) == []
    assert problems() == problems(other)
    assert "and 1 more" in problems()[0]


def test_data_of_another_shape_or_in_two_files():
    entries = dict(load_data_file(FILES / "cpu_data.ptd").entries)
    twice = data_problems(program("cpu_data"), {"a": entries, "b": entries})
    assert next(twice) == "'0.weight' is in both a and b"
    entries["0.bias"] = replace(entries["0.bias"], spec=Spec("float32", (2, 2), (0, 1)))
    assert list(data_problems(program("cpu_data"), {"a": entries})) == [
        "'0.bias' is float32[2, 2] in a, where the program needs float32[4]"
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:1000], "is cut short"),
        (lambda data: b"PK\3\4" + data[:4], "a zip archive"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda data: b"junk" * 100, "is not a program"),
        (lambda data: data.replace(b"ET12", b"ET13"), "newer ExecuTorch: its format is ET13"),
        (lambda data: (FILES / "cpu_data.ptd").read_bytes(), "is a data file, not a program"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, change, cause):
    (tmp_path / "m.pte").write_bytes(change((FILES / "cpu.pte").read_bytes()))
    with pytest.raises(UsageError, match=cause):
        load_program(tmp_path / "m.pte")


WORDS = st.sampled_from([0, 1, 4, 8, 2**31 - 1, 2**31, 2**32 - 4, 2**32 - 1])
DAMAGE = st.binary(min_size=1, max_size=1) | WORDS.map(lambda word: struct.pack("<I", word))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.lists(DAMAGE, min_size=1, max_size=6))
def test_damage_gives_contents_or_a_format_error(path, random, patches):
    data = bytearray(path.read_bytes())
    for patch in patches:
        place = random.randrange(8, len(data) - 4) // len(patch) * len(patch)
        data[place : place + len(patch)] = patch
    with contextlib.suppress(FormatError):
        assert READERS[path.suffix](bytes(data)) is not None


@settings(max_examples=150)
@given(st.sampled_from(SAMPLES), st.floats(0, 0.95))
def test_a_file_that_is_cut_short_is_refused(path, share):
    data = path.read_bytes()
    with pytest.raises(FormatError):
        READERS[path.suffix](data[: int(share * len(data))])


def test_one_long_vector_cannot_be_read_without_end():
    buffer = Flatbuffer(struct.pack("<1000I", *range(1000)))
    with pytest.raises(FormatError, match="more items than a file of its size"):
        for _ in range(1000):
            buffer.integers("I", 0, 1000)


def test_a_program_with_many_outputs_is_read():
    exported = torch.export.export(Call(lambda x: x.split(1)), (torch.zeros(200),))
    data = to_edge_transform_and_lower(exported).to_executorch().buffer
    outputs = read_program(data).methods["forward"].outputs
    assert [output.spec.shape for output in outputs] == [(1,)] * 200
