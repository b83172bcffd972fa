"""OpenSSH's client and server."""

import dataclasses
import json
import re

import pytest

from harness.cli import main
from harness.targets.devices.board import Board
from harness.targets.lab import read_boards
from harness.targets.runner import cross
from tests import servers
from tests.support import BIN, ROOT, run, script
from tests.targets.boards.phone import install_tools
from tests.targets.boards.rig import BUNDLE, attempt, lock_keys, over_ssh, write_lab
from tests.targets.boards.test_scenarios import require_scenarios_and_data_files


def test_xnnpack_depthwise_cases_pass_on_arm_kernels(sshd, tmp_path):
    qemu = servers.require("qemu-aarch64", "qemu-user")
    servers.require("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")
    if not cross.wheel_folder().is_dir():
        servers.lacking("the aarch64 wheel is absent; run `etconform build-runner aarch64-linux`")
    assert main(["build-runner", "aarch64-linux", "--out", str(tmp_path / "arm")]) == 0
    launcher = [qemu, "-L", "/usr/aarch64-linux-gnu"]
    board = over_ssh(sshd, tmp_path / "board", runner="arm", launcher=launcher)
    lab = write_lab(tmp_path / "lab.toml", {"arm": board})
    finished = run(
        *(
            BIN / "pytest",
            "suites/test_depthwise_conv.py",
            "--tier=smoke",
            "-k",
            "xnnpack and not dynamic",
        ),
        *("--device=board", f"--lab={lab}", f"--report={tmp_path}/out"),
        cwd=ROOT,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    results = list(map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines()))
    assert {result["target"] for result in results} == {
        "xnnpack",
        "xnnpack_int8",
    }
    assert {(result["verdict"], result["device"], result["device_kind"]) for result in results} == {
        ("pass", "board", "emulated")
    }
    assert {result["device_identity"]["board"] for result in results} == {"arm"}
    require_scenarios_and_data_files(Board(read_boards(lab)))


def test_a_board_like_this_machine_gets_the_host_runner_in_any_folder(sshd, tmp_path):
    folder = tmp_path / 'it\'s a "board" $HOME; `x` * é:'
    outcome = attempt(write_lab(tmp_path / "lab.toml", {"a": over_ssh(sshd, folder)}))
    assert outcome.verdict == "pass", outcome.message
    (kept,) = folder.iterdir()
    assert {"etconform_runner", "libexecutorch.so"} <= {path.name for path in kept.iterdir()}


def test_busybox_is_enough(runner, tmp_path):
    busybox = servers.require("busybox", "busybox")
    install_tools(tmp_path / "bin", busybox, busybox)
    (tmp_path / "bin/tar").symlink_to(busybox)
    # A start-up file that prints is common, and breaks scp.
    login = f'echo Welcome; PATH={tmp_path}/bin exec sh -c "$SSH_ORIGINAL_COMMAND"'
    with servers.sshd(
        tmp_path / "sshd", f"ForceCommand {script(tmp_path / 'login', login)}"
    ) as sshd:
        board = over_ssh(sshd, tmp_path / "board", runner=runner)
        outcome = attempt(write_lab(tmp_path / "lab.toml", {"a": board}))
    assert outcome.verdict == "pass", outcome.message
    assert not list((tmp_path / "board").glob("*attempt*"))


def test_a_program_that_the_runtime_refuses_is_no_fault_of_the_board(sshd, runner, tmp_path):
    lab = write_lab(tmp_path / "lab.toml", {"a": over_ssh(sshd, tmp_path / "b", runner=runner)})
    outcome = attempt(lab, bundle=dataclasses.replace(BUNDLE, program=bytes(200)))
    assert outcome.verdict == "runtime_error"
    assert "Loading the program failed" in outcome.message


def test_a_runner_that_cannot_start_is_a_fault_of_the_rig(sshd, runner, tmp_path):
    board = over_ssh(sshd, tmp_path / "b", runner=runner, launcher="no-such-launcher -x")
    outcome = attempt(write_lab(tmp_path / "lab.toml", {"a": board}))
    assert outcome.verdict == "infra_error"
    assert "no-such-launcher: not found" in outcome.message


def test_two_names_for_one_host_share_a_lock(sshd, tmp_path):
    boards = {name: over_ssh(sshd, "x") | {"host": name} for name in ("one", "two")}
    first, second = lock_keys(write_lab(tmp_path / "lab.toml", boards))
    assert first == second


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("user_key", "host_key", "unauthorized a: .* Add your public key"),
        ("known_hosts", "no_hosts", "untrusted a: .* Check its host key"),
    ],
)
def test_doctor_explains_a_refusal(old, new, said, sshd, tmp_path, capsys):
    (tmp_path / "config").write_text(sshd.config.read_text().replace(old, new))
    lab = write_lab(tmp_path / "lab.toml", {"a": {"host": sshd.host, "ssh_config": "config"}})
    assert main(["doctor", "--target", "cpu", "--lab", str(lab)]) == 1
    assert re.search(said, " ".join(capsys.readouterr().out.split()))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["aarch64-linux", "--executorch", "."], "is no ExecuTorch install"),
        (["aarch64-android"], "Name its folder with --ndk"),
        (["aarch64-android", "--ndk", "."], "is no Android NDK"),
    ],
)
def test_build_runner_names_what_it_lacks(words, said, tmp_path, monkeypatch, capsys):
    servers.require("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")
    monkeypatch.chdir(tmp_path)
    for name in ("ANDROID_NDK_ROOT", "ANDROID_NDK_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert main(["build-runner", *words]) == 2
    assert said in capsys.readouterr().err
