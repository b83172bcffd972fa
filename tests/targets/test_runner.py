import concurrent.futures
import contextlib
import io
import json
import os
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import Tester, VerdictError, check
from harness.core.values import DTYPE_NAMES, Spec, Value, numpy_dtype
from harness.core.verdicts import Failure, Verdict
from harness.targets.runner.build import runner_path
from harness.targets.runner.client import Runner
from harness.targets.runner.wire import Reader, pack_values
from tests.modules import Call, depthwise, randn
from tests.support import BIN, ends_soon, run, script

# All that ExecuTorch can write into a program.
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.complex64, torch.complex128),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
]


def program_of(module, inputs, **options):
    return Tester(module, inputs, **options).export().to_edge().partition().to_executorch().program


@pytest.fixture(scope="module")
def scaled_sum():
    class ScaledSum(torch.nn.Module):
        def forward(self, x, y, scale):
            return (x + y) * scale, x.shape[0]

    rows = torch.export.Dim("rows", max=8)
    shapes = ({0: rows}, {0: rows}, None)
    return program_of(ScaledSum(), (randn(4, 3), randn(4, 3), 2), dynamic_shapes=shapes)


@pytest.fixture
def runner():
    with contextlib.closing(Runner(runner_path())) as started:
        yield started


def test_every_dtype_goes_in_and_comes_out():
    inputs = tuple(torch.arange(6).reshape(2, 3).to(dtype) for dtype in DTYPES)
    result = check(Call(lambda *tensors: tensors), inputs)
    assert result.verdict == "pass", result.message
    assert result.rules == ("exact",) * len(DTYPES)


def test_scalars_rank_zero_and_empty_tensors():
    def function(x, empty, count, weight, flag, name):
        return x * count + weight, empty + 1, flag, weight

    result = check(Call(function), (torch.tensor(1.5), torch.empty(0, 3), 3, 0.25, True, "text"))
    assert result.verdict == "pass", result.message


def test_channels_last_tensors_are_stored_as_nhwc(tmp_path):
    image = randn(1, 3, 4, 5).to(memory_format=torch.channels_last)
    tester = Tester(Call(torch.abs), (image,)).export().to_edge().to_executorch().save(tmp_path)
    tester.run_method_and_compare_outputs()
    stored = image.permute(0, 2, 3, 1).numpy()
    assert (tmp_path / "inputs/0/0.bin").read_bytes() == stored.tobytes()
    assert (tmp_path / "expected/0/0.bin").read_bytes() == np.abs(stored).tobytes()


def test_it_runs_once_from_files_below_a_dynamic_bound(scaled_sum, tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for name, data in [("p.pte", scaled_sum), ("x", x.tobytes()), ("k", np.int64(2).tobytes())]:
        (tmp_path / name).write_bytes(data)
    tensor = ["--input", "x", "--shape", "2,3"]
    start = [runner_path(), "--program", "p.pte", "--outputs", "out", "--input", "x"]
    finished = run(*start, "--shape", "2,3", *tensor, "--input", "k", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert (tmp_path / "out/0.bin").read_bytes() == (x * 4).tobytes()
    assert (tmp_path / "out/1.bin").read_bytes() == np.int64(2).tobytes()
    record = json.loads((tmp_path / "out/outputs.json").read_text())
    assert [output["shape"] for output in record["outputs"]] == [[2, 3], []]

    refused = run(*start, *tensor, "--input", "k", cwd=tmp_path)
    assert refused.returncode == 1
    assert "input 0 has 24 bytes, but needs 96" in refused.stderr
    assert not (tmp_path / "out/outputs.json").exists()


@pytest.mark.parametrize(
    "arguments",
    [[], ["--program"], ["--what", "x"], ["--program", "absent", "--outputs", "out"]],
)
def test_bad_arguments_exit_2(arguments, tmp_path):
    finished = run(runner_path(), *arguments, cwd=tmp_path)
    assert finished.returncode == 2
    assert "usage:" in finished.stderr


def test_one_process_serves_many_programs(runner):
    image = np.array([-1, 2], np.float32)
    for function, wanted in [(torch.abs, [1, 2]), (torch.neg, [1, -2])]:
        signature = runner.load(program_of(Call(function), (randn(2),)), 60)
        assert signature == (Spec("float32", (2,), (0,)),)
        (output,) = runner.run((Value.of(image),), None, 60)
        assert output.array.tolist() == wanted


@pytest.mark.parametrize("kept", [0, 10, 100])
def test_a_cut_off_program_is_refused(runner, scaled_sum, kept):
    with pytest.raises(Failure, match="Loading the program failed") as raised:
        runner.load(scaled_sum[:kept], 60)
    assert raised.value.verdict is Verdict.RUNTIME_ERROR


def test_the_log_holds_the_latest_programs_words_alone(runner, scaled_sum):
    runner.load(scaled_sum, 60)
    os.write(runner._log.fileno(), b"an earlier program's words")
    with pytest.raises(Failure) as raised:
        runner.load(scaled_sum[:100], 60)
    assert raised.value.log.startswith("E ")


def test_kernels_that_only_the_runner_lacks_are_the_rigs_fault():
    from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass
    from executorch.exir import ExecutorchBackendConfig

    config = ExecutorchBackendConfig(passes=[ReplaceQuantNodesPass()])
    tester = Tester(*depthwise(), "u55").quantize().export().to_edge().partition()
    with pytest.raises(VerdictError) as raised:
        tester.to_executorch(config).run_method_and_compare_outputs()
    assert raised.value.result.verdict == "infra_error"
    assert "built without the kernel cortex_m::dequantize_per_tensor.out, " in str(raised.value)


@pytest.mark.parametrize(
    ("target", "renamed", "verdict", "status"),
    [
        ("cpu", {b"aten::abs": b"mine::abs"}, "infra_error", 3),
        ("cpu", {b"aten::abs": b"aten::abz"}, "runtime_error", 1),
        ("cpu", {b"aten::abs": b"mine::abs", b"aten::neg": b"aten::nez"}, "runtime_error", 1),
        ("xnnpack", {b"XnnpackBackend": b"AnotherBackend"}, "infra_error", 3),
    ],
)
def test_a_missing_library_is_the_rigs_fault_and_a_gap_in_executorchs_is_not(
    runner, tmp_path, target, renamed, verdict, status
):
    program = program_of(Call(lambda x: -x.abs()), (randn(2),), target=target)
    for old, new in renamed.items():
        program = program.replace(old, new)
    image = Value.of(np.ones(2, np.float32))
    runner.load(program, 60)
    with pytest.raises(Failure) as raised:
        runner.run((image,), None, 60)
    assert raised.value.verdict == verdict
    assert ("built without" in raised.value.message) == (verdict == "infra_error")

    (tmp_path / "p.pte").write_bytes(program)
    (tmp_path / "x").write_bytes(image.data)
    words = ["--program", "p.pte", "--input", "x", "--outputs", "out"]
    assert run(runner_path(), *words, cwd=tmp_path).returncode == status


def test_a_delegate_for_another_device_is_the_rigs_fault(runner):
    module, (image,) = depthwise()
    runner.load(program_of(module, (image,), target="tosa_fp"), 60)
    with pytest.raises(Failure, match="cannot execute TOSABackend") as raised:
        runner.run((Value.of(image.numpy()),), None, 60)
    assert raised.value.verdict is Verdict.INFRA_ERROR


def test_a_runner_without_memory_is_the_rigs_fault(tmp_path):
    capped = script(tmp_path / "runner", f'ulimit -d 50000; exec {runner_path()} "$@"')
    with pytest.raises(Failure, match="ran out of memory") as raised:
        Runner(capped).load(bytes(60_000_000), 60)
    assert raised.value.verdict is Verdict.INFRA_ERROR


def test_a_runner_that_the_system_kills_is_the_rigs_fault(tmp_path):
    with pytest.raises(Failure, match="may lack memory") as raised:
        Runner(script(tmp_path / "runner", "kill -9 $$")).load(b"", 60)
    assert raised.value.verdict is Verdict.INFRA_ERROR


def test_a_delegate_that_returns_the_wrong_size_is_refused(runner):
    module, (image,) = depthwise()
    runner.load(program_of(module, (image,), target="tosa_fp"), 60)
    with pytest.raises(Failure, match="has 3 bytes, unlike its tensor"):
        runner.run((Value.of(image.numpy()),), lambda call: [b"abc"], 60)


@pytest.mark.parametrize("size", [1, 10_000_000])
def test_a_runner_that_hangs_is_killed(tmp_path, size):
    stuck = Runner(script(tmp_path / "runner", "sleep 1000"))
    with pytest.raises(Failure) as raised:
        stuck.load(bytes(size), 0.2)
    assert raised.value.verdict is Verdict.TIMEOUT
    assert ends_soon(stuck._process.pid)


def test_processes_that_start_together_share_one_build(tmp_path):
    code = "from harness.targets.runner.build import *; print(runner_path().stat().st_ino)"
    cache = tmp_path / "a cache"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(run, sys.executable, "-c", code, ETCONFORM_CACHE=cache) for _ in "abc"
        ]
    assert [build.result().stderr for build in builds] == [""] * 3
    assert len({build.result().stdout for build in builds}) == 1
    assert len(list(cache.glob("runner/*/etconform_runner"))) == 1


def test_a_cache_that_cannot_be_written_only_moves_the_build(tmp_path):
    (tmp_path / "a file").touch()
    code = "from harness.targets.runner.build import *; print(runner_path(), end='')"
    built = run(sys.executable, "-c", code, ETCONFORM_CACHE=tmp_path / "a file", TMPDIR=tmp_path)
    assert built.stdout.startswith(str(tmp_path / "etconform-runner-")), built.stderr
    assert run(built.stdout, "--help").returncode == 0


def test_without_a_compiler_the_stages_run_and_the_verdict_is_not_run(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    for target in ("cpu", "u85"):
        result = check(*depthwise(), target)
        assert (result.verdict, result.device) == ("not_run", None)
        assert result.program_sha256 and "install g++" in result.message
    doctor = run(BIN / "etconform", "doctor")
    assert doctor.returncode == 1
    assert "no-such-compiler" in doctor.stdout


@st.composite
def values(draw):
    shape = tuple(draw(st.lists(st.integers(0, 3), max_size=5)))
    order = tuple(draw(st.permutations(range(len(shape)))))
    spec = Spec(draw(st.sampled_from(list(DTYPE_NAMES.values()))), shape, order)
    return Value(spec, draw(st.randoms(use_true_random=False)).randbytes(spec.nbytes))


@given(st.lists(values(), max_size=3))
def test_values_survive_the_wire(sent):
    assert Reader(io.BytesIO(pack_values(sent)).read).values() == tuple(sent)


@given(values())
def test_a_value_survives_a_change_of_order(value):
    contiguous = value.stored_as(tuple(range(len(value.spec.shape))))
    assert contiguous.array.dtype == numpy_dtype(value.spec.dtype)
    assert contiguous.stored_as(value.spec.dim_order) == value
