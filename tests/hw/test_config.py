from dataclasses import fields, replace

import pytest

from systolith_hw.config import Config
from systolith_hw.registers import REGISTERS, checksum


def test_the_default_keeps_to_its_storage_budget():
    assert Config().storage_bytes <= 256 * 1024
    assert (Config().peak_macs(4), Config().peak_macs(8)) == (256, 128)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rows", 3),
        ("rows", 65),
        ("rows", 16.0),
        ("rows", "16"),
        ("columns", True),
        ("columns", 2),
        ("columns", 15),
        ("columns", 66),
        ("activation_bytes", 0),
        ("activation_bytes", 3 * 2**15),
        ("activation_bytes", 2**20),
        ("weight_bytes", 1024),
        ("weight_bytes", -(2**16)),
        ("weight_bytes", 2**23),
        ("accumulator_bytes", 1024),
        ("accumulator_bytes", 2**21),
        ("bus_bits", 16),
        ("bus_bits", 96),
        ("bus_bits", 256),
        ("id_bits", -1),
        ("id_bits", 33),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be .* not {value!r}$"):
        Config(**{name: value})


def test_the_sizes_of_every_array_shape_fit_together():
    for rows in range(4, 65):
        for columns in range(4, 65, 2):
            config = Config(rows=rows, columns=columns)
            assert config.bank_width >= max(rows, config.lanes, 4 * config.int32_lanes)
            assert config.lanes % config.int32_lanes == 0
            assert config.window_rows * config.window_columns <= rows
            assert config.line_pixels >= 2 * config.window_columns >= 4
            assert config.line_bytes % config.column_bytes == 0
            assert config.record_bytes % config.line_bytes == 0
            assert config.record_bytes >= 9 * config.lanes


@pytest.mark.parametrize("name", [x.name for x in fields(Config) if not x.name.endswith("_bits")])
def test_the_checksum_tells_configurations_apart(name):
    assert checksum(replace(Config(), **{name: 2 * getattr(Config(), name)})) != checksum(Config())


def test_the_checksum_lets_a_program_run_on_any_bus():
    assert checksum(Config(bus_bits=32, id_bits=4)) == checksum(Config())


def test_registers_have_words_of_their_own():
    offsets = [register.offset for register in REGISTERS.values()]
    assert len(set(offsets)) == len(offsets)
    assert set(offsets) <= set(range(0, 256, 4))
