"""A package past a limit gets a quick refusal from `verify`, even with little memory."""

import json
import struct
import zipfile

import pytest

from harness.core.limits import GIB, MIB
from tests.packages import V1, Package
from tests.support import BIN, run_capped, sparse_file


def refusal(path, *options):
    finished = run_capped(BIN / "etconform", "verify", path, *options, megabytes=400)
    assert finished.returncode == 2, finished.stdout[-2000:] + finished.stderr[-2000:]
    assert len(finished.stderr) < 2000
    return finished.stderr


def in_manifest(key, make):
    return lambda package: json.dumps(package.manifest | {key: make()})


def many_attempts(package):
    keys = ("id", "suite", "case", "target", "stage", "message", "seed")
    attempt = {key: package.results[0][key] for key in keys} | {"verdict": "infra_error"}
    return (json.dumps(attempt | {"earlier_attempts": [attempt] * 1000}) + "\n") * 60


def a_large_bundle(package):
    return json.dumps({"format": 1, "sets": [{}] * 5_000_000})


MEMBERS = [
    ("manifest.json", in_manifest("devices", lambda: [{}] * 1_500_000), "200,000 values"),
    ("manifest.json", in_manifest("devices", lambda: [{}] * 90_000), "devices[0].name: missing"),
    (
        "manifest.json",
        in_manifest("waived", lambda: dict.fromkeys(range(190_000))),
        "manifest.json",
    ),
    ("manifest.json", lambda p: " " * 17 * MIB, "manifest.json is over the size limit of 16 MiB"),
    ("manifest.json", lambda p: "[" * 100_000, "levels of nesting"),
    ("results.jsonl", lambda p: "\n" * 60 * MIB, "50,000 lines or attempts"),
    ("results.jsonl", many_attempts, "50,000 lines or attempts"),
    ("results.jsonl", lambda p: "[" + "{}," * 1_000_000 + "{}]", "line 1 is over the limit"),
    ("results.jsonl", lambda p: ("[" + "{}," * 10_000 + "{}]\n") * 300, "5,000,000 values"),
    ("results.jsonl", lambda p: '{"earlier_attempts":[' * 10_000, "results.jsonl, line 1"),
    ("SHA256SUMS", lambda p: "\n" * 60 * MIB, "500,000 lines"),
    ("SHA256SUMS.sig", lambda p: " " * 5 * MIB, "size limit of 4 MiB"),
    ("statement.toml", lambda p: "a." * 30_000 + "a = 1", "levels of nesting"),
    ("waivers.toml", lambda p: "#" * 5 * MIB, "size limit of 4 MiB"),
    ("{}/bundle.json", a_large_bundle, "size limit of 16 MiB"),
    ("{}/bundle.json", lambda p: json.dumps(dict.fromkeys(range(900_000))), "200,000 values"),
    ("{}/program.pte", lambda p: " " * 65 * MIB, "size limit of 64 MiB for a file"),
    ("{}/program.pte", lambda p: " " * 64 * MIB, "size limit of 64 MiB for the files of one"),
]


@pytest.mark.parametrize(("name", "make", "complaint"), MEMBERS, ids=[m[0] for m in MEMBERS])
def test_a_member_past_a_limit(tmp_path, name, make, complaint):
    package = Package(V1 / "cpu.zip").reseal()
    package[name.format(package.results[0]["evidence"])] = make(package).encode()
    if name != "SHA256SUMS":
        package.checksum()
    assert complaint in refusal(package.save(tmp_path / "package.zip"))


def test_a_file_that_is_too_large(tmp_path):
    path = sparse_file(tmp_path / "package.zip", 3 * GIB)
    assert "size limit of 1 GiB" in refusal(path)
    assert "size limit of 4 MiB" in refusal(V1 / "u85.zip", "--allowed-signers", path)


def test_files_that_inflate_too_far_together(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "package.zip", "w") as package:
        for number in range(17):
            package.writestr(str(number), b"")
            package.getinfo(str(number)).file_size = 64 * MIB
    assert "once unpacked, is over the size limit of 1 GiB" in refusal(path)


def test_a_file_that_inflates_further_than_it_says(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "package.zip", "w", zipfile.ZIP_DEFLATED, True, 1) as z:
        with z.open("manifest.json", "w") as member:
            for _ in range(500):
                member.write(bytes(MIB))
        z.getinfo("manifest.json").file_size = 10
    assert "manifest.json is damaged" in refusal(path)


@pytest.mark.parametrize(
    ("count", "complaint"), [(2_000_000, "500,000 files"), (3_000_000, "size limit of 128 MiB")]
)
def test_too_many_files_are_refused_before_they_are_listed(tmp_path, count, complaint):
    directory = (b"PK\x01\x02" + bytes(24) + b"\x01" + bytes(17) + b"x") * count
    end = struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, len(directory), 0, 0)
    (path := tmp_path / "package.zip").write_bytes(directory + end)
    assert complaint in refusal(path)
    path.unlink()
