import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError
from harness.targets.lab import NpuConfig, read_boards, read_lab

LAB = """
[npu.u85]
macs = 512
memory_mode = "Dedicated_Sram_384KB"

[fvp.u85]
firmware = "build/runner.elf"
fast = false
"""
WANTED = NpuConfig("u85", 512, "Dedicated_Sram_384KB", "Ethos_U85_SYS_DRAM_Mid")


def test_without_a_file_each_npu_has_its_defaults():
    assert [(lab.npu.accelerator, lab.npu.memory_mode) for lab in read_lab(None).values()] == [
        ("ethos-u55-128", "Shared_Sram"),
        ("ethos-u65-256", "Dedicated_Sram_384KB"),
        ("ethos-u85-128", "Shared_Sram"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        LAB.encode(),
        LAB.encode("utf-8-sig"),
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
        ("[npu.u75]", "npu.u75: 'u75' is unknown"),
        ("[npu.u65]\nmacs = 128", "no U65 has 128 MACs. Choose from: 256, 512"),
        ('[npu.u65]\nsystem_config = "Ethos_U65_Embedded"', "Set memory_mode to Shared_Sram or"),
        ('[npu.u85]\nmemory_mode = "SharedSram"', "Did you mean 'Shared_Sram'?"),
        ("[fvp.u85]\nfirmware_macs = 1", "fvp.u85.firmware_macs"),
        ("[npu.u85]\n[npu.U85]", "there twice"),
        ("[board.a]", "board.a: nothing says where it is. Add `serial`"),
        ('[board]\nserial = "x"', "such as [board.phone]"),
        ('[[board]]\nserial = "x"', "such as [board.phone]"),
        ('[board.a]\ntransport = "adb"', "board.a.serial: missing"),
        ('[board.a]\ntransport = "abd"', "Did you mean 'adb'?"),
        ('[board.a]\nserial = "x"\nport = 22', "board.a.port: this is for ssh"),
        ('[board.a]\nserial = ""', "board.a.serial: give one line"),
        ('[board.a]\nhost = "-oProxyCommand=x"', "board.a.host: '-oProxyCommand=x' is no host"),
        ('[board.a]\nhost = "pi:22"', "Move that to board.a.port"),
        ('[board.a]\nserial = "x"\nchipset = "E9945"', "Choose from: E9955, E9965"),
        ('[board.a]\nserial = "x"\nfolder = "tmp"', "board.a.folder: 'tmp' is relative"),
        ('[board.a]\nserial = "x"\nlauncher = "\'"', "board.a.launcher: No closing quotation"),
        ('[board.a]\nserial = "x"\n[board.b]\nserial = "x"', "board.b: this is board.a again"),
        ('[board.a]\nserial = "x"\nlauncher = "nice\\u00a0-5"', "launcher: U+00A0 is not a plain"),
        ("[pool]\nwait = 0", "pool.wait: Input should be greater than 0"),
        ("format = 3", "Upgrade etconform"),
        ("[npu", "is not valid TOML"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(text, message, tmp_path):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        read_lab(tmp_path / "lab.toml")
    assert str(raised.value).startswith(str(tmp_path / "lab.toml"))
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_refused_with_the_cause(encoding, tmp_path):
    (tmp_path / "lab.toml").write_text(f"# Café{LAB}", encoding=encoding)
    with pytest.raises(UsageError, match=r"lab.toml is not UTF-8 text. Save it as UTF-8"):
        read_lab(tmp_path / "lab.toml")


@given(st.integers(0, len(LAB)), st.integers(0, 6), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, place, cut, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_bytes(LAB.encode()[:place] + inserted + LAB.encode()[place + cut :])
    try:
        assert read_lab(path)["u85"].npu.macs in (128, 512)
    except UsageError as error:
        assert str(path) in str(error)


BOARDS = """
[board.phone]
serial = "R5CX1"
chipset = "E9965"
runner = "build/enn_executor_runner"

[board.pi]
host = "ci@pi"
launcher = "taskset -c '2,3'"
folder = "~/work"
"""


@pytest.mark.parametrize(
    "saved",
    [
        BOARDS.encode("utf-8-sig"),
        BOARDS.replace("\n", "\r\n").encode(),
        *(
            BOARDS.replace('"E9965"', chipset).encode()
            for chipset in ('"e9965"', '" S5E9965 "', '"Exynos 2600"', "9965")
        ),
        BOARDS.replace("host =", 'transport = "SSH"\nhost =').encode(),
    ],
)
def test_boards_read_as_people_save_them(saved, tmp_path):
    (tmp_path / "lab.toml").write_bytes(saved)
    lab = read_boards(tmp_path / "lab.toml")
    phone, pi = lab.boards
    assert (lab.chipset, phone.transport, phone.address) == ("E9965", "adb", "R5CX1")
    assert phone.runner == tmp_path / "build/enn_executor_runner"
    assert (pi.transport, pi.launcher, pi.folder) == ("ssh", ("taskset", "-c", "2,3"), "./work")


def test_the_chipset_is_the_files_then_the_variables_then_the_first_boards(tmp_path, monkeypatch):
    monkeypatch.delenv("ETCONFORM_CHIPSET", raising=False)
    assert read_boards(None).chipset == "E9955"
    lab = tmp_path / "lab.toml"
    lab.write_text(BOARDS)
    monkeypatch.setenv("ETCONFORM_CHIPSET", "e9955")
    assert read_boards(lab).chipset == "E9955"
    lab.write_text(f'{BOARDS}[exynos]\nchipset = "E9965"')
    assert read_boards(lab).chipset == "E9965"
