"""Scenarios, data files and doctor's small program, on boards."""

import dataclasses

import numpy as np
import pytest

from harness.cli import main
from harness.core.values import Value
from harness.core.verdicts import Failure
from harness.interfaces.device import Job, JobCall
from harness.targets.boards.dialects import Samsung
from harness.targets.boards.small_program import PROGRAM_FILE
from harness.targets.devices.board import Board
from harness.targets.lab import read_boards
from harness.targets.runner.build import runner_path
from tests.support import ROOT, script
from tests.targets.boards.rig import over_ssh, write_lab

FILES = ROOT / "tests/programs/files"
ONES = Value.of(np.ones(4, np.float32))
ADD, ADD_MORE, PEEK = JobCall(), JobCall(continues=True), JobCall("peek", continues=True)


def counter_job(*calls):
    """`forward` adds x to a total that starts at 1, and doubles it. `peek` gives total - x."""
    count = len(calls) or 1
    program = (FILES / "counter.pte").read_bytes()
    return Job(program, ((ONES,),) * count, ((ONES.spec,),) * count, 0, 60, calls)


def data_job(name):
    given, due = (Value.of(np.load(FILES / file)) for file in ("x.npy", "y.npy"))
    data = {"it's my/weights": (FILES / f"{name}.ptd").read_bytes()}
    return Job((FILES / f"{name}.pte").read_bytes(), ((given,),), ((due.spec,),), 0, 60, (), data)


def require_scenarios_and_data_files(board):
    execution = board.run(counter_job(ADD, ADD_MORE, PEEK, ADD_MORE, ADD, PEEK))
    assert [output.array[0] for (output,) in execution.output_sets] == [4, 6, 2, 8, 4, 1]
    for name in ("cpu_data", "xnnpack_data"):
        ((output,),) = board.run(data_job(name)).output_sets
        np.testing.assert_allclose(output.array, np.load(FILES / "y.npy"), atol=1e-5)


@pytest.fixture
def board(plug_in, runner, tmp_path):
    tables = {"a": {"serial": plug_in().serial, "runner": runner}}
    return Board(read_boards(write_lab(tmp_path / "lab.toml", tables)))


def test_a_board_runs_scenarios_and_loads_data_files(board):
    require_scenarios_and_data_files(board)


def test_a_failure_names_its_cause_and_its_input_set(board):
    job = counter_job(ADD, ADD, ADD_MORE, ADD_MORE)

    def with_third(*inputs):
        return dataclasses.replace(job, input_sets=((ONES,), (ONES,), inputs, (ONES,)))

    for faulty, number, message in [
        (with_third(Value(ONES.spec, b"abc")), 2, "has 3 bytes, but needs 16"),
        (with_third(), 2, "has 0 inputs, but the method 'forward' takes 1"),
        (with_third(Value.of(np.ones(4, np.int32))), 2, "is int32[4], but the method"),
        (counter_job(ADD, JobCall("poke")), 1, "no method 'poke'. It has forward, peek"),
        (dataclasses.replace(data_job("xnnpack_data"), data={}), 0, "but none was given"),
    ]:
        with pytest.raises(Failure) as raised:
            board.run(faulty)
        assert (raised.value.verdict, raised.value.input_set) == ("runtime_error", number)
        assert message in raised.value.message


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (counter_job(ADD, ADD_MORE), "makes one call for each load"),
        (counter_job(JobCall("peek")), "only a program's first method"),
        (counter_job(), "may execute the method twice"),
        (data_job("cpu_data"), "cannot load weights"),
    ],
)
def test_samsungs_runner_refuses_what_it_would_get_wrong(job, message):
    with pytest.raises(Failure, match=message) as raised:
        Samsung().require(job, "enn")
    assert raised.value.verdict == "unsupported"


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ('exec {runner} "$@"', 0, "ready a:"),
        ("echo 'Exec format error'; exit 126", 1, "broken a: the runner exited with status 126"),
        ("kill -11 $$", 1, "broken a: a small test program did not run"),
        ("exit 0", 1, "broken a: the runner's outputs are incomplete"),
        ('{runner} "$@"; echo wrong 1<>"$4/0.bin"', 1, "broken a: a small test program gave a wr"),
    ],
)
def test_doctor_calls_a_board_ready_only_after_a_run(body, status, said, sshd, tmp_path, capsys):
    runner = script(tmp_path / "etconform_runner", body.format(runner=runner_path()))
    lab = write_lab(tmp_path / "lab.toml", {"a": over_ssh(sshd, tmp_path / "b", runner=runner)})
    assert main(["doctor", "--target", "cpu", "--device", "board", "--lab", str(lab)]) == status
    assert said in " ".join(capsys.readouterr().out.split())
    assert not list((tmp_path / "b").glob("*attempt*"))


def test_samsungs_runner_takes_the_small_program():
    job = Job(PROGRAM_FILE.read_bytes(), ((ONES, ONES),), ((ONES.spec,),), 0, 60)
    Samsung().require(job, "enn")
    assert Samsung().arguments(job, [0])[3] == "input_0_0.bin input_0_1.bin"
