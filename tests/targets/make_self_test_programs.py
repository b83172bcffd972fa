"""Writes the programs with which `etconform doctor` tries a simulator."""

import tempfile
from pathlib import Path

import torch

from fvp.corstone.boards import BOARDS
from harness import Tester
from harness.targets.devices.self_test import FOLDER, INPUT


def main():
    reverse = torch.nn.Linear(4, 4, bias=False).eval()
    reverse.weight.data = torch.eye(4).flip(0)
    for family, board in BOARDS.items():
        for macs in board.mac_counts:
            with tempfile.TemporaryDirectory() as name:
                # Firmware of any memory mode has the two regions that this one uses.
                lab = Path(name) / "lab.toml"
                lab.write_text(f'[npu.{family}]\nmacs = {macs}\nmemory_mode = "Shared_Sram"')
                tester = Tester(reverse, (torch.from_numpy(INPUT),), family, lab=lab)
                tester.quantize().export().to_edge().partition().to_executorch().save(f"{name}/b")
                program = Path(name, "b/program.pte").read_bytes()
            (FOLDER / f"ethos-{family}-{macs}.pte").write_bytes(program)


if __name__ == "__main__":
    main()
