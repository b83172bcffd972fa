import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError
from targets.lab import Npu, read_lab

LAB = """
[npu.u85]
macs = 512
memory_mode = "Dedicated_Sram_384KB"

[fvp.u85]
firmware = "build/runner.elf"
fast = false
"""
WANTED = Npu("u85", 512, "Dedicated_Sram_384KB", "Ethos_U85_SYS_DRAM_Mid")


def test_without_a_file_both_npus_have_128_macs_and_shared_sram():
    assert [(each.npu.accelerator, each.npu.memory_mode) for each in read_lab(None).values()] == [
        ("ethos-u55-128", "Shared_Sram"),
        ("ethos-u85-128", "Shared_Sram"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        LAB.encode(),
        LAB.encode("utf-8-sig"),
        LAB.encode("utf-16"),
        LAB.replace("\n", "\r\n").encode(),
        LAB.replace("u85", "U85").replace("Dedicated_Sram", "dedicated_sram").encode(),
        f"format = 1{LAB}".encode(),
    ],
)
def test_it_reads_as_people_save_it(saved, tmp_path):
    (tmp_path / "lab.toml").write_bytes(saved)
    lab = read_lab(tmp_path / "lab.toml")["u85"]
    assert lab.npu == WANTED
    assert (lab.fvp.firmware, lab.fvp.fast) == (tmp_path / "build/runner.elf", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[npu.u55]\nmacs = 512", "npu.u55.macs: no U55 has 512 MACs. Choose from: 32, 64"),
        ("[npu.u85]\nmac = 256", "npu.u85.mac: unknown key"),
        ('[npu.u85]\nmacs = "many"', "npu.u85.macs: Input should be a valid integer"),
        ("[npu.u65]", "npu.u65: 'u65' is unknown"),
        ('[npu.u85]\nmemory_mode = "SharedSram"', "Did you mean 'Shared_Sram'?"),
        ("[fvp.u85]\nfirmware_macs = 1", "fvp.u85.firmware_macs"),
        ("[npu.u85]\n[npu.U85]", "there twice"),
        ("format = 2", "Upgrade etconform"),
        ("[npu", "is not valid TOML"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(text, message, tmp_path):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        read_lab(tmp_path / "lab.toml")
    assert str(raised.value).startswith(str(tmp_path / "lab.toml"))
    assert message in str(raised.value)


@given(st.integers(0, len(LAB)), st.integers(0, 6), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, place, cut, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_bytes(LAB.encode()[:place] + inserted + LAB.encode()[place + cut :])
    try:
        assert read_lab(path)["u85"].npu.macs in (128, 512)
    except UsageError as error:
        assert str(path) in str(error)
