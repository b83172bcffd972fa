"""Debian's adb, on a private server, against stand-in boards."""

import pytest

from harness.cli import main
from harness.targets.boards.adb import parse_devices, state_fault
from tests.support import run
from tests.targets.boards.rig import attempt, board_of, wait_until, write_lab


def doctor(capsys, *words):
    status = main(["doctor", "--target", "cpu", "--device", "board", *map(str, words)])
    return status, " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("shell_v2", [True, False])
def test_an_attached_board_is_found_without_a_lab_file(shell_v2, plug_in, runner, monkeypatch):
    monkeypatch.setenv("ETCONFORM_BOARD_RUNNER", str(runner))
    phone = plug_in(shell_v2=shell_v2)
    outcomes = [attempt(None), attempt(None)]
    assert [outcome.verdict for outcome in outcomes] == ["pass", "pass"], outcomes[0].message
    identity = outcomes[0].details["device_identity"]
    wanted = {"address": phone.serial, "chipset": "E9955", "os": "Android 15", "model": "Stand-in"}
    assert wanted.items() <= identity.items()
    assert len(identity["runner_sha256"]) == 64
    assert (phone.stored.count("etconform_runner"), phone.stored.count("program.pte")) == (1, 2)
    assert phone.attempts() == []


def test_a_runner_that_was_damaged_on_the_board_is_uploaded_again(plug_in, runner, tmp_path):
    phone = plug_in()
    lab = write_lab(tmp_path / "lab.toml", {"a": {"serial": phone.serial, "runner": runner}})
    assert attempt(lab).verdict == "pass"
    next(phone.tmp.rglob("etconform_runner")).write_bytes(b"")
    assert attempt(lab).verdict == "pass"
    assert phone.stored.count("etconform_runner") == 2


def test_a_listed_board_on_the_network_is_connected_to(plug_in, runner, tmp_path):
    phone = plug_in()
    run("adb", "disconnect", phone.serial)
    lab = write_lab(tmp_path / "lab.toml", {"a": {"serial": phone.serial, "runner": runner}})
    assert board_of(attempt(lab)) == "a"


def test_no_board_and_no_runner_are_absences_with_a_remedy(plug_in):
    outcome = attempt(None)
    assert outcome.verdict == "not_run"
    assert "adb lists no board" in outcome.message
    assert outcome.evidence.bundle is not None
    plug_in()
    outcome = attempt(None)
    assert outcome.verdict == "not_run"
    assert "ETCONFORM_BOARD_RUNNER" in outcome.message


def test_a_found_board_that_vanishes_is_a_fault_and_no_skip(plug_in, runner, tmp_path, monkeypatch):
    monkeypatch.setenv("ETCONFORM_BOARD_RUNNER", str(runner))
    phone = plug_in()
    assert attempt(None).verdict == "pass"
    phone.close()
    outcome = attempt(write_lab(tmp_path / "lab.toml", {}, patience=0.5))
    assert outcome.verdict == "infra_error"
    assert "does not list it" in outcome.message


def test_doctor_explains_each_state(plug_in, runner, monkeypatch, capsys):
    monkeypatch.setenv("ETCONFORM_BOARD_RUNNER", str(runner))
    ready, distrustful, silent = plug_in(), plug_in(trusting=False), plug_in()
    silent.adbd.close()
    wait_until(lambda: f"{silent.serial}\toffline" in run("adb", "devices").stdout)
    status, text = doctor(capsys)
    assert status == 1
    assert f"ready {ready.serial}: Stand-in, E9955, Android 15" in text
    assert f"unauthorized {distrustful.serial}: it does not trust this computer's key" in text
    assert f"offline {silent.serial}: adb sees it, but it does not answer" in text


def test_doctor_explains_listed_boards(plug_in, runner, tmp_path, capsys):
    boards = {
        "gone": {"serial": "R5CX0000"},
        "other": {"serial": plug_in(soc="s5e9965").serial, "chipset": "e9955"},
        "bare": {"serial": plug_in().serial, "runner": "absent"},
    }
    status, text = doctor(capsys, "--lab", write_lab(tmp_path / "lab.toml", boards))
    assert status == 1
    assert "absent gone: `adb devices` does not list it" in text
    assert "it is an E9965, and the lab file says E9955. Correct board.other.chipset" in text
    assert f"there is no runner at {tmp_path}/absent" in text


def test_states_that_need_usb_are_read_and_explained():
    listing = (
        "* daemon not running; starting now at tcp:5037\n* daemon started successfully\n"
        "List of devices attached\nA1\tdevice\n(no serial number)\trecovery\n"
        "B2\tno permissions (user in plugdev group; are your udev rules wrong?); see [a page]\n\n"
    )
    states = parse_devices(listing)
    assert states == {"A1": "device", "(no serial number)": "recovery", "B2": "no permissions"}
    assert "udev rule" in state_fault(states["B2"]).text
    assert "Reboot it" in state_fault("recovery").text
