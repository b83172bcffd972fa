"""Many users and few boards: xdist workers, separate runs, labgrid and Samsung's farm."""

import json
import os
import random
import re
import shutil
import signal

import pytest

from harness.cli import main
from harness.targets.boards import locks
from harness.targets.boards.devicefarm import assignment
from tests import servers
from tests.support import BIN, ROOT, run
from tests.targets.boards.phone import Fault, getprop, install_tools
from tests.targets.boards.rig import attempt, holder, is_free, lock_keys, wait_until, write_lab

# The steps of attempts that follow one another, each cleaned up before the next begins.
IN_TURN = re.compile(
    r"(identify (prepare )?(upload runner install )?(upload )*(run )?(download )*clean )+"
)


def test_four_workers_and_another_run_on_two_boards_never_overlap(plug_in, runner, tmp_path):
    phones, steps = {"a": plug_in(), "b": plug_in()}, {"a": [], "b": []}
    for name, phone in phones.items():
        phone.watch = steps[name].append
    tables = {name: {"serial": phone.serial, "runner": runner} for name, phone in phones.items()}
    lab = write_lab(tmp_path / "lab.toml", tables)
    with holder(lab, 12) as other:
        finished = run(
            *(BIN / "pytest", "tests/targets/boards/sharing_project.py", "--noconftest", "-n", 4),
            *(f"--lab={lab}", f"--report={tmp_path}/out"),
            cwd=ROOT,
        )
        assert [line.split()[0] for line in other.stdout] == ["pass"] * 12
    assert finished.returncode == 0, finished.stdout + finished.stderr
    results = list(map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines()))
    assert [result["verdict"] for result in results] == ["pass"] * 16
    assert {result["device_identity"]["board"] for result in results} == {"a", "b"}
    assert sum(taken.count("run") for taken in steps.values()) == 28
    for taken in steps.values():
        assert IN_TURN.fullmatch(" ".join(taken) + " ")


@pytest.fixture
def labgrid(tmp_path, monkeypatch):
    """Runs labgrid's own client against a coordinator that has the place `bench`."""
    client = servers.require("labgrid-client", "labgrid, with pip")
    with servers.labgrid_coordinator(tmp_path / "labgrid") as address:
        for name in [name for name in os.environ if name.startswith("LG_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("LG_COORDINATOR", address)
        assert run(client, "-p", "bench", "create").returncode == 0
        yield lambda *words: run(client, "-p", "bench", *words, LG_HOSTNAME="elsewhere")


def test_labgrid_keeps_hosts_apart(labgrid, plug_in, runner, tmp_path, capsys):
    phone = plug_in()
    tables = {"a": {"serial": phone.serial, "runner": runner, "labgrid_place": "bench"}}
    lab = write_lab(tmp_path / "lab.toml", tables, wait=0.01)

    # Another host has it, under the same user's name. It is neither used nor taken away.
    assert labgrid("acquire").returncode == 0
    outcome = attempt(lab)
    assert (outcome.verdict, phone.stored) == ("infra_error", [])
    assert "already acquired by elsewhere/" in outcome.message
    assert main(["doctor", "--target", "cpu", "--lab", str(lab)]) == 0
    assert "place is acquired by elsewhere/" in " ".join(capsys.readouterr().out.split())
    assert labgrid("release").returncode == 0

    phone.fault = Fault("run", "stuck", random.Random(0))
    with holder(lab) as process:
        wait_until(lambda: phone.fault.fired)
        refusal = labgrid("acquire")
        assert refusal.returncode != 0
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: is_free(lab))
    assert "acquired: None" in labgrid("show").stdout

    # What a power cut on this host would leave.
    host, user = re.search(r"acquired by (\S+)/(\S+)\. To", refusal.stderr).groups()
    assert user.endswith(locks.history_of(lock_keys(lab)[0]).id)
    acquire = (BIN / "labgrid-client", "-p", "bench", "acquire")
    assert run(*acquire, LG_HOSTNAME=host, LG_USERNAME=user).returncode == 0
    assert attempt(lab).verdict == "pass"
    assert "acquired: None" in labgrid("show").stdout

    tables["a"]["labgrid_place"] = "desk"
    outcome = attempt(write_lab(lab, tables, patience=0.01))
    assert outcome.verdict == "infra_error"
    assert "matches nothing. Check labgrid_place" in outcome.message


@pytest.fixture
def farm(runner, tmp_path, monkeypatch):
    folder = tmp_path / "farm"
    install_tools(
        folder / "bin", servers.require("toybox", "toybox"), servers.require("mksh", "mksh")
    )
    getprop(folder / "bin", "s5e9965")
    shutil.copy(ROOT / "tests/doubles/devicefarm_cli.sh", folder / "devicefarm-cli")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FARM", str(folder))
    board = {"transport": "devicefarm", "runner": runner, "folder": tmp_path / "board"}
    write_lab(folder / "lab.toml", {"farm": board})
    (folder / "calls").touch()
    return folder


def calls(farm, *kinds):
    return [call for call in (farm / "calls").read_text().split() if call in kinds]


def test_the_farm_device_is_queued_for_once_and_released_by_its_last_user(farm):
    with holder(farm / "lab.toml", lasting=True) as lasting:
        assert lasting.stdout.readline().startswith("pass")
        with holder(farm / "lab.toml") as brief:
            assert brief.stdout.read().startswith("pass")
        assert calls(farm, "-Q", "-d") == ["-Q"]
    wait_until(lambda: calls(farm, "-Q", "-d") == ["-Q", "-d"])


def test_a_farm_device_that_was_there_before_is_left_assigned(farm):
    (farm / "state").write_text("ours\n")
    with holder(farm / "lab.toml") as process:
        assert process.stdout.read().startswith("pass")
    assert calls(farm, "-Q", "-d") == []


@pytest.mark.parametrize(
    ("trouble", "said"),
    [("refuse", "Authentication failed"), ("crowded", "no device within 0.1 s")],
)
def test_a_farm_that_gives_no_device_is_an_infra_error(trouble, said, farm):
    (farm / trouble).touch()
    with (farm / "lab.toml").open("a") as lab:
        lab.write("wait = 0.1\n")
    with holder(farm / "lab.toml") as process:
        printed = process.stdout.read()
    assert printed.startswith("infra_error")
    assert said in printed
    assert not (farm / "state").exists()


def test_doctor_does_not_join_the_queue(farm, capsys):
    assert main(["doctor", "--target", "cpu", "--lab", str(farm / "lab.toml")]) == 0
    assert "unassigned" in capsys.readouterr().out
    assert calls(farm, "-Q") == []


def test_waiting_outranks_assigned():
    reports = ["Waiting to be assigned", "NOT ASSIGNED", "Assigned: 7", "Bad token"]
    assert list(map(assignment, reports)) == ["waiting", "unassigned", "assigned", "unknown"]


@pytest.mark.parametrize(
    "report",
    ["not-assigned", "NotAssigned", "NOT_ASSIGNED", "not\n assigned", "Not yet assigned"],
)
def test_no_spelling_of_not_assigned_is_read_as_assigned(report):
    assert assignment(f"Status: {report}") == "unassigned"
