"""An abort or a hang in any part costs one case."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from tqdm import tqdm

from harness import check
from harness.core.isolation import Worker
from harness.core.verdicts import Failure, Verdict
from harness.lowering.process import LoweringProcess
from harness.targets.devices import emulator, host, tosa_reference
from tests.modules import Call, depthwise, randn
from tests.support import ends_soon, script


def abort(*args, **kwargs):
    os.abort()


def hang(*args, **kwargs):
    time.sleep(1000)


def leave(*args, **kwargs):
    os._exit(0)


PARTS = {
    "compiler": ("ethosu.vela.vela.main", "partition"),
    "reference model": ("tosa_reference_model.run", "reference"),
    "emulator": ("fvp.ethosu.delegate.Delegate.run", "run"),
}


@pytest.mark.parametrize("fault", [abort, leave])
@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_dies_gives_a_crash_and_the_next_case_runs(part, fault, monkeypatch, capfd):
    function, stage = PARTS[part]
    with monkeypatch.context() as patch:
        patch.setattr(function, fault)
        result = check(*depthwise(), "u85")
    assert (result.verdict, result.stage) == ("crash", stage)
    assert check(*depthwise(), "u85").verdict == "pass"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_hangs_gives_a_timeout(part, monkeypatch):
    function, stage = PARTS[part]
    monkeypatch.setattr(function, hang)
    # Only the stage that hangs is hurried, since a busy machine makes the others slow.
    call, answer = Worker.call, LoweringProcess.run
    stages = []

    def noted(process, history, step, **more):
        stages.append(step.stage)
        return answer(process, history, step, **more)

    def hurried(worker, action, deadline):
        is_stuck = stages[-1:] == [stage] or part in worker._name
        return call(worker, action, 3 if is_stuck else deadline)

    monkeypatch.setattr(LoweringProcess, "run", noted)
    monkeypatch.setattr(Worker, "call", hurried)
    result = check(*depthwise(), "u85")
    assert (result.verdict, result.stage) == ("timeout", stage)


def test_a_module_that_hangs_gives_a_timeout():
    result = check(Call(hang), (randn(2),), deadline=2)
    assert (result.verdict, result.stage) == ("timeout", "eager")
    assert "--deadline" in result.message


def test_a_child_that_dies_holding_tqdms_lock_does_not_stall_the_next_case():
    def die(x):
        with tqdm.get_lock():
            os.kill(os.getpid(), signal.SIGKILL)

    # Made here, the lock is one that forks inherit.
    tqdm.get_lock()
    assert check(Call(die), (randn(2),)).verdict == "crash"
    assert check(*depthwise(), cache=False, deadline=60).verdict == "pass"


def test_a_compiler_that_calls_exit_is_a_lowering_error(monkeypatch):
    monkeypatch.setattr("ethosu.vela.vela.main", lambda arguments: sys.exit(1))
    assert check(*depthwise(), "u85").verdict == "lowering_error"


def test_a_bug_in_the_emulator_is_the_rigs_fault(monkeypatch):
    monkeypatch.setattr("fvp.ethosu.delegate.Delegate.run", lambda *arguments: 1 / 0)
    assert check(*depthwise(), "u85").verdict == "infra_error"


def test_a_wrong_emulator_is_caught(monkeypatch):
    def zeros(delegate, inputs, observe):
        return [bytes(output.nbytes) for output in delegate.outputs]

    monkeypatch.setattr("fvp.ethosu.delegate.Delegate.run", zeros)
    result = check(*depthwise(), "u85")
    assert (result.verdict, result.link, result.device) == ("mismatch", "device", "emulator")


@pytest.mark.parametrize(("target", "device"), [("u85", emulator), ("tosa_int", tosa_reference)])
def test_a_devices_child_is_kept_from_case_to_case_and_replaced_if_it_dies(target, device):
    def child():
        assert check(*depthwise(), target).verdict == "pass"
        return device._child._worker._pid

    # The first case may still load modules, which a child must not lack.
    child()
    kept = child()
    assert child() == kept
    os.kill(kept, signal.SIGKILL)
    assert ends_soon(kept)
    assert child() != kept


def test_a_runner_that_dies_gives_a_crash_and_is_replaced(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(host, "_local", threading.local())
        dying = script(tmp_path / "runner", "echo last words >&2; kill -ABRT $$")
        patch.setattr(host, "runner_path", lambda: dying)
        result = check(*depthwise())
    assert (result.verdict, result.stage, result.device) == ("crash", "run", "host")
    assert "last words" in result.message
    assert check(*depthwise()).verdict == "pass"


def test_a_runner_that_died_while_idle_costs_no_case():
    assert check(*depthwise()).verdict == "pass"
    pid = host._shared_runner()._process.pid
    os.kill(pid, signal.SIGKILL)
    assert ends_soon(pid)
    assert check(*depthwise()).verdict == "pass"


def start_sleeper(state):
    return subprocess.Popen(["sleep", "1000"]).pid


def test_a_timeout_takes_the_childs_own_children_too():
    worker = Worker("It", None)
    grandchild = worker.call(start_sleeper, 60)
    with pytest.raises(Failure) as raised:
        worker.call(hang, 0.1)
    assert raised.value.verdict is Verdict.TIMEOUT
    assert not worker.alive
    assert ends_soon(grandchild)


@pytest.mark.skipif(sys.platform != "linux", reason="needs PR_SET_PDEATHSIG")
def test_a_child_ends_with_a_parent_that_is_killed():
    code = (
        "import os, time; from harness.core.isolation import Worker\n"
        "def pid(_): return os.getpid()\n"
        "worker = Worker('It', 1000); print(worker.call(pid, 60), flush=True)\n"
        "worker.call(time.sleep, 1000)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        parent.kill()
    assert ends_soon(child)
