"""Reads the design that `--verilog` names, and refuses one that cannot stand in for ours."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from systolith import cosim
from systolith.cosim import ports
from systolith.cosim.design import read_sources
from systolith.device import Device
from systolith.errors import InputError
from systolith.options import FilePath
from systolith.regress.configs import NAMED
from systolith_hw.config import BUS_WIDTHS, Config
from systolith_hw.registers import IDENTITY, REGISTERS, checksum
from systolith_model.errors import blame, require

_ADVICE = "give --config the systolith.toml that was exported with it"


def load_design(paths: Sequence[FilePath], config: Config, simulator: str) -> cosim.Design:
    """The files must compile, and have the ports of the design that `config` gives."""
    files = tuple({os.path.realpath(path): str(path) for path in paths}.values())
    design = cosim.Design(read_sources([*map(Path, files)]), retires=False, files=files)
    with blame(file=", ".join(files)):
        found = ports.compiled_ports(cosim.find_tool(simulator), design)
        expected = ports.declared_ports(cosim.generate_verilog(config))
        has_vector_unit = any(map(ports.is_vector_port, expected.keys() & found.keys()))
        if not has_vector_unit:
            expected = {name: x for name, x in expected.items() if not ports.is_vector_port(name)}
        fixed = {name: x for name, x in expected.items() if not ports.is_retirement_port(name)}
        # A lone `busy` is just another output.
        retires = any(name.startswith("retire_") for name in expected.keys() & found.keys())
        _check_bus(found, config)
        ports.check_ports(found, fixed)
        try:
            ports.check_ports(found, expected if retires else fixed)
        except InputError as error:
            if expected.keys() <= found.keys():
                error.cause += f". These widths depend on the configuration: {_ADVICE}"
            raise
    design = replace(design, bus_bits=config.bus_bits, id_bits=config.id_bits)
    return replace(design, retires=retires, has_vector_unit=has_vector_unit)


def _check_bus(found: ports.Ports, config: Config) -> None:
    """A design for another bus has many wrong ports, and this says what to do about them."""
    data, strobes, ids = (found.get(f"m_axi_{x}", ("", 0))[1] for x in ("rdata", "wstrb", "rid"))
    if data == 8 * strobes and data in BUS_WIDTHS:
        require(
            (data, ids) == (config.bus_bits, config.id_bits),
            f"its bus has {data} bits of data and {ids} of ID, and this run's has "
            f"{config.bus_bits} and {config.id_bits}: give --bus-bits {data} --id-bits {ids}",
        )


def check_configuration(device: Device, design: cosim.Design, config: Config) -> None:
    """The registers say what a design is, even one that is only a netlist."""
    identity, found = (
        device.read_register(REGISTERS[name].offset) for name in ("identity", "configuration")
    )
    file = ", ".join(design.files)
    if identity != IDENTITY:
        raise InputError(f"its identity register reads {identity:#x}, not {IDENTITY:#x}", file=file)
    if found != checksum(config):
        settings = ", ".join(f"{name} = {value}" for name, value in asdict(config).items())
        names = (f"give --config {name}" for name, x in NAMED.items() if checksum(x) == found)
        raise InputError(
            f"it was made for another configuration than this run's ({settings}): "
            f"{next(names, _ADVICE)}",
            file=file,
        )
