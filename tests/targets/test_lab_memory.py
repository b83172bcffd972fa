"""The lab file's budgets, and the user's own Vela config file."""

import importlib.util
from pathlib import Path

import pytest

from harness.core.errors import UsageError
from harness.programs.placement import ARM_SECTIONS
from harness.targets.lab import read_lab
from harness.targets.vela_config import read_vela_config
from tests.support import ROOT

SAMPLE = ROOT / "tests/formats/v2/lab"
INI = (SAMPLE / "board.ini").read_text()


@pytest.fixture
def u55(tmp_path):
    def read(text, ini=INI, name="board.ini"):
        (tmp_path / name).write_bytes(ini.encode())
        (tmp_path / "lab.toml").write_text(f"[npu.u55]\n{text}\n")
        return read_lab(tmp_path / "lab.toml")["u55"]

    return read


def test_the_stored_sample_opens():
    lab = read_lab(SAMPLE / "lab.toml")
    assert (lab["u55"].budget.sram, lab["u55"].budget.flash) == (256 << 10, 3 << 19)
    assert lab["u55"].npu.config_arguments == {"config_ini": "board.ini"}
    assert (lab["u85"].budget.sram, lab["u85"].budget.placement.scratch) == (384 << 10, False)


@pytest.mark.parametrize(("text", "size"), [('"256kib"', 262_144), ('"2 MB"', 2_000_000), (64, 64)])
def test_sizes(u55, text, size):
    assert u55(f"sram = {text}").budget.sram == size


@pytest.mark.parametrize("text", ['"1,024 KiB"', '"256 K"', '"2 MiB or so"', "-1", "true", "1.5"])
def test_what_is_no_size_is_refused(u55, text):
    with pytest.raises(UsageError, match=r'npu\.u55\.sram: .* is no size\. Write one like "256'):
        u55(f"sram = {text}")


def test_the_config_is_known_by_its_content_and_not_by_its_place(u55):
    plain = u55('config_ini = "board.ini"').npu
    assert (plain.system_config, plain.memory_mode) == ("My_Board", "My_Mode")
    saved_on_windows = u55('config_ini = "board.ini"', "\ufeff" + INI.replace("\n", "\r\n")).npu
    assert saved_on_windows.settings == plain.settings
    assert (
        u55('config_ini = "board.ini"', INI.replace("300e6", "1e8")).npu.settings != plain.settings
    )
    spaced = u55('config_ini = "my board.INI"', name="my board.INI").npu
    assert spaced.config_arguments == {"config_ini": "vela.ini"}


def test_arms_names_stay_valid_beside_the_users(u55):
    lab = u55('config_ini = "board.ini"\nmemory_mode = "sram_only"')
    assert lab.npu.config_arguments["extra_flags"] == ["--config=Arm/vela.ini"]
    assert lab.budget.placement.constants


@pytest.mark.parametrize(
    ("ini", "words"),
    [
        ("core_clock=1", "not a valid .ini file"),
        ("[system_config.A]", "check the letter case"),
        ("[System_Config.A]\naxi0_port=SRAM", "axi0_port is 'SRAM'. Write exactly one of: Sram"),
        ("[Memory_Mode.A]\n[Memory_Mode.B]", "has several. Choose: A, B"),
        ("[Memory_Mode.A]\ninherit=Memory_Mode.A", "inherits without end"),
        ("[Memory_Mode.A]\ninherit=Shared_Sram", r"inherits the unknown \[Shared_Sram\]"),
        ("[Memory_Mode.A]\ninherit=Memory_Mode.Dedicated_Sram", "A needs DRAM"),
    ],
)
def test_a_wrong_config_is_refused_by_its_cause(u55, ini, words):
    with pytest.raises(UsageError, match=words):
        u55('config_ini = "board.ini"', ini)


def test_our_table_of_arms_sections_is_the_installed_velas():
    (folder,) = importlib.util.find_spec("ethosu").submodule_search_locations
    installed = read_vela_config(Path(folder, "config_files/Arm/vela.ini"))
    for section, keys in ARM_SECTIONS.items():
        assert section in installed.sections
        assert keys.items() <= installed.keys_of(section).items()
