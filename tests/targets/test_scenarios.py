"""Scenarios and data files, on the devices that use the C++ runner."""

import dataclasses
import random

import numpy as np
import pytest

from harness.core.values import NO_DATA, Spec, Value
from harness.core.verdicts import Failure
from harness.interfaces.device import JobCall
from harness.targets.devices.emulator import Emulator
from harness.targets.devices.host import Host, run_on_host
from harness.targets.devices.tosa_reference import TosaReference
from harness.targets.runner.build import runner_path
from tests.support import ON_1_5, run
from tests.targets import shipped
from tests.targets.shipped import ONES, first_elements, job_of

ADD, ADD_MORE, PEEK = JobCall(), JobCall(continues=True), JobCall("peek", continues=True)


def refusal(job, device=None):
    with pytest.raises(Failure) as raised:
        (device or Host()).run(job)
    assert raised.value.verdict == "runtime_error", raised.value.message
    return raised.value


@pytest.mark.parametrize("plan", ["shared", "separate", "unplanned_io"])
def test_state_lasts_until_a_call_starts_a_new_scenario(plan):
    job = job_of(shipped.counter(plan), calls=[ADD, ADD_MORE, ADD_MORE, ADD, ADD_MORE])
    assert first_elements(Host().run(job)) == [11, 12, 13, 11, 12]
    assert first_elements(Host().run(dataclasses.replace(job, calls=()))) == [11] * 5


def test_methods_share_state_only_if_the_program_was_planned_so():
    calls = [ADD, ADD_MORE, PEEK, ADD_MORE, PEEK, JobCall("peek")]
    shared = Host().run(job_of(shipped.counter("shared"), calls=calls))
    assert first_elements(shared) == [11, 12, 12, 13, 13, 10]
    separate = Host().run(job_of(shipped.counter("separate"), calls=calls))
    assert first_elements(separate) == [11, 12, 10, 13, 10, 10]


def test_a_second_arena_of_activations_is_not_taken_for_shared_state():
    calls = [ADD, JobCall("twin", continues=True), ADD_MORE]
    assert first_elements(Host().run(job_of(shipped.two_arenas(), calls=calls))) == [11, 11, 12]


def test_an_unknown_method_is_named_with_its_input_set():
    failure = refusal(job_of(shipped.counter("shared"), calls=[ADD, JobCall("poke", True)]))
    assert "no method 'poke'. It has forward, peek, size" in failure.message
    assert failure.input_set == 1


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "has 0 inputs, but the method 'forward' takes 1"),
        ((ONES, ONES), "has 2 inputs"),
        ((Value.of(np.ones((1, 4), np.int32)),), "is Int[1, 4], but the method 'forward' takes Fl"),
        ((Value.of(np.ones((2, 2), np.float32)),), "Input 0 is Float[2, 2], but"),
        ((Value.of(np.ones((1, 3), np.float32)),), "takes Float[1, 4]"),
        ((Value.of(np.ones(4, np.float32)),), "Input 0 is Float[4], but"),
        ((Value(Spec("int64", (), (), "scalar"), bytes(8)),), "is a Long scalar"),
        ((NO_DATA,), "is a value without data"),
        ((Value(ONES.spec, b"abc"),), "has 3 bytes, but needs 16"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(inputs, message):
    job = job_of(shipped.counter("shared"), calls=[ADD, ADD_MORE])
    failure = refusal(dataclasses.replace(job, input_sets=((ONES,), inputs)))
    assert message in failure.message
    assert failure.input_set == 1


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_weights_come_from_several_data_files(backend):
    program, data, wanted = shipped.with_data_files(backend)
    assert len(data) == 2
    ((output,),) = Host().run(job_of(program, data=data)).output_sets
    np.testing.assert_allclose(output.array, wanted, atol=1e-6)


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_a_missing_or_wrong_data_file_is_named(backend):
    program, data, _ = shipped.with_data_files(backend)
    other = shipped.with_data_files(backend, width=5)[1]
    for files, message in [
        ({}, "from a data file, but none was given"),
        ({"first": data["first"]}, "it is not in first.ptd"),
        (data | {"copy": data["first"]}, "first.ptd and copy.ptd both hold"),
        (data | {"first": program}, "first.ptd is no data file"),
        (data | {"first": b""}, "first.ptd is no data file"),
        (data | {"first": data["first"][:-20]}, "first.ptd is damaged or cut short"),
        (other, "is not the tensor" if backend == "portable" else "it is not in"),
    ]:
        assert message in refusal(job_of(program, data=files)).message


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_no_damage_to_a_data_file_crashes_the_runner(backend):
    program, data, _ = shipped.with_data_files(backend)
    generator, verdicts = random.Random(0), set()
    for _ in range(100):
        damaged = bytearray(data["first"])
        damaged[generator.randrange(min(len(damaged), 400))] = generator.randrange(256)
        try:
            Host().run(job_of(program, data=data | {"first": bytes(damaged)}))
        except Failure as failure:
            verdicts.add(failure.verdict)
    assert verdicts == {"runtime_error"}


@pytest.mark.parametrize(("target", "device"), [("u55", Emulator), ("tosa_int", TosaReference)])
def test_state_lasts_around_a_delegate(target, device):
    job = job_of(shipped.quantized_counter(target), calls=[ADD, ADD_MORE, ADD_MORE, ADD])
    assert first_elements(device().run(job)) == pytest.approx([11, 12, 13, 11], abs=0.3)


@pytest.mark.parametrize(("target", "dtype"), [("u55", "int8"), ("u55_a16w8", "int16")])
def test_integer_inputs_and_outputs_need_no_kernel(target, dtype):
    program = shipped.integer_relu(target)
    method = shipped.read_methods(program)["forward"]
    assert not method.kernels
    limits = np.iinfo(dtype)
    numbers = np.array([[limits.min, -9, 9, limits.max]], dtype)
    job = dataclasses.replace(job_of(program), input_sets=((Value.of(numbers),),))
    ((output,),) = Emulator().run(job).output_sets
    assert output.spec.dtype == dtype
    lowest, negative, small, highest = output.array[0].tolist()
    assert lowest == negative < small < highest


@pytest.mark.skipif(ON_1_5, reason="Vela's blocks can leave the program from ExecuTorch 1.6 on")
def test_an_ethos_u_reads_its_commands_and_weights_from_data_files():
    program, data = shipped.ethos_u_with_data_files()
    assert first_elements(Emulator().run(job_of(program, data=data))) == pytest.approx([2], abs=0.1)
    del data["weights"]
    assert "weight_data" in refusal(job_of(program, data=data), Emulator()).message


def test_a_delegate_call_carries_its_compile_specs():
    calls = []
    job = job_of(shipped.quantized_counter("u55"))
    with pytest.raises(Failure):
        run_on_host(job, [lambda call: calls.append(call) or [b""]])
    assert b"ethos-u55-128" in calls[0].compile_specs["compile_flags"]


def test_calls_and_data_files_are_given_by_hand(tmp_path):
    program, data, wanted = shipped.with_data_files("xnnpack")
    files = {"p": program, "counter": shipped.counter("shared"), "x": ONES.data, **data}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    def runner(words):
        return run(runner_path(), *words.split(), cwd=tmp_path)

    def output(folder):
        return np.fromfile(tmp_path / folder / "0.bin", np.float32)

    assert runner("--program p --data first --data second --input x --outputs o").returncode == 0
    np.testing.assert_allclose(output("o"), wanted[0], atol=1e-6)
    calls = "--program counter --input x --outputs a --then --method peek --input x --outputs "
    assert runner(calls + "b").returncode == 0
    assert (output("a")[0], output("b")[0]) == (11, 11)
    assert "two calls have the outputs ./a" in runner(calls + "./a").stderr
