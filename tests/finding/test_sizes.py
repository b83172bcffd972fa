"""Models and data that are over a limit are refused, without filling the memory."""

import contextlib
import io
import os
import re
import resource
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.cli import main
from harness.core.isolation import Worker
from harness.core.limits import GIB, MIB
from tests.finding.test_loading import load

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")


def header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def sparse(size, start=b""):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, len(start) + size)

    return write


def inflating(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("input.npy", "w") as file,
    ):
        file.write(header((75 * MIB,)))
        for _ in range(300):
            file.write(bytes(MIB))


def declaring(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("input.npy", header((10**12,)))


def nested(path):
    """A pickle of 100,000 lists, each in the one before, which torch.save could not write."""
    torch.save([], plain := io.BytesIO())
    lists = b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b"."
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, lists if name.endswith("data.pkl") else source.read(name))


def doubling(path):
    data = []
    for _ in range(30):
        data = [data, data]
    torch.save(data, path)


FILES = {
    "large.npy": (sparse(9 * GIB), "over the size limit of 8 GiB"),
    "tight.npy": (sparse(3 * GIB, header((3 * GIB // 4,))), "does not fit in memory"),
    "declares.npy": (sparse(0, header((10**12,))), "over the size limit of 8 GiB"),
    "declares.npz": (declaring, "over the size limit of 8 GiB"),
    "inflates.npz": (inflating, "unpacks to 300 MiB"),
    "inflates.pt": (inflating, "unpacks to 300 MiB"),
    "rank.npy": (sparse(4, header((1,) * 104)), "has 104 dimensions"),
    "rank.pt": (lambda path: torch.save(torch.ones([1] * 104), path), "has 104 dimensions"),
    "expands.pt": (lambda path: torch.save(torch.ones(1).expand(10**12), path), "size limit"),
    "nested.pt": (nested, "32 levels of nesting"),
    "doubles.pt": (doubling, "over the limit of 500,000 values"),
    "large.pt2": (sparse(33 * GIB), "over the size limit of 32 GiB"),
    "inflates.pt2": (inflating, "unpacks to 300 MiB"),
    "large.py": (sparse(3 * GIB), "over the size limit of 16 MiB"),
    "test_large.py": (sparse(3 * GIB), "over the size limit of 16 MiB"),
    "rank.py": (
        lambda path: path.write_text("from net import *\nmake = nn.ReLU(), torch.ones([1] * 104)"),
        "has 104 dimensions",
    ),
}


def run_under_a_cap(words):
    used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_AS, (used + 256 * MIB, used + 256 * MIB))
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        return main(words), printed.getvalue()


@pytest.mark.parametrize("name", FILES)
def test_a_file_over_a_limit_is_refused(net, name):
    net("make = nn.ReLU()")
    write, message = FILES[name]
    write(path := Path(name))
    words = {
        ".py": ["check", f"{name}:make"],
        ".pt2": ["check", name],
    }.get(path.suffix, ["check", "net.py:make", "--inputs", name])
    if name.startswith("test_"):
        words = ["shrink", f"{name}::test_large[case-cpu]"]
    with contextlib.closing(Worker("The command", [*words, "--target", "cpu"])) as worker:
        status, printed = worker.call(run_under_a_cap, 120)
    path.unlink()
    assert status == 2 and message in printed


def test_a_mask_that_packs_well_is_read(net):
    net("make = nn.ReLU()")
    np.savez_compressed("mask.npz", np.ones((1024, 1024), np.float32))
    assert load("net.py:make", "mask.npz").inputs[0].sum() == 2**20
