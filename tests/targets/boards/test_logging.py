"""What the rig logs while it uses a board."""

import logging

from tests.targets.boards.rig import attempt, write_lab

SECRET = "k3y-0f-the-launcher"


def test_each_step_of_a_lease_is_logged_without_the_launcher(plug_in, runner, tmp_path, caplog):
    caplog.set_level(logging.INFO, "harness.targets")
    launcher = ["/usr/bin/env", f"LICENCE={SECRET}"]
    board = {"serial": plug_in().serial, "runner": runner, "launcher": launcher}
    assert attempt(write_lab(tmp_path / "lab.toml", {"a": board})).verdict == "pass"
    steps = ["Leased", "Probing", "Uploading etconform_runner", "Uploading the", "Releasing"]
    places = [caplog.text.index(step) for step in steps]
    assert places == sorted(places)
    assert f"Running: adb -s {board['serial']} push" in caplog.text
    assert SECRET not in caplog.text


def test_a_quarantine_is_logged_without_what_the_board_said(plug_in, runner, tmp_path, caplog):
    caplog.set_level(logging.INFO, "harness.targets")
    board = {"serial": plug_in().serial, "runner": runner, "launcher": [SECRET]}
    outcome = attempt(write_lab(tmp_path / "lab.toml", {"a": board}, max_failures=1))
    assert SECRET in outcome.message
    assert "Quarantined the board a" in caplog.text
    assert SECRET not in caplog.text
