"""Compiles an export's C, and calls it."""

import ctypes
import shutil
import subprocess
from ctypes import CFUNCTYPE, byref, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np
import pytest

from systolith import cosim, driver, export
from systolith.device import SRAM
from systolith.export.graph import graph_model
from systolith.regress.configs import SMALL
from systolith_hw.registers import IDENTITY, REGISTERS, Control, checksum

HERE = Path(__file__).parent
PICOLIBC = Path("/usr/lib/picolibc/riscv64-unknown-elf")
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
STRICT_C = ("-std=c99", *STRICT)

Read = CFUNCTYPE(c_uint32, c_void_p, c_uint32)
Write = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)


class Device(ctypes.Structure):
    _fields_ = (
        *(("context", c_void_p), ("read", Read), ("write", Write), ("memory", c_void_p)),
        *(("bus_address", c_uint32), ("memory_bytes", c_uint32)),
    )


def run(*command, cwd=None):
    environment = cosim.find_tool("verilator").environment()
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[:4000]


def verilator(*arguments, cwd=None):
    run(cosim.find_tool("verilator").program("verilator"), *arguments, cwd=cwd)


def compiler(*arguments, cwd=None):
    run(*cosim.find_tool("verilator").compiler, *arguments, cwd=cwd)


def as_c(sources):
    """The compiler is C++'s, and must be told of each file."""
    return [word for source in sources for word in ("-x", "c", source)]


def compile_c(*sources):
    compiler(*STRICT_C, "-Iout", "-c", *as_c(sources))


def for_risc_v(*arguments, cwd=None):
    if not (gcc := shutil.which("riscv64-unknown-elf-gcc")) or not PICOLIBC.is_dir():
        pytest.skip("it needs Debian's gcc-riscv64-unknown-elf and picolibc-riscv64-unknown-elf")
    target = "-march=rv32imc", "-mabi=ilp32", "--specs=picolibc.specs", "-O2"
    run(gcc, *target, *STRICT_C, *arguments, cwd=cwd)


def files_of(graph, sample=None):
    model = graph_model(graph, driver.compile_graph(graph, SMALL, SRAM))
    return export.files_of(model, sample, [])


def load_library(folder, files, *more):
    """Of the runtime and all the C among `files`."""
    for name, data in (export.runtime_files(SMALL) | files).items():
        (folder / name).write_bytes(data)
    sources = as_c([*folder.glob("*.c"), *more])
    compiler(*STRICT_C, "-shared", "-fPIC", "-I.", "-o", "all.so", *sources, cwd=folder)
    library = ctypes.CDLL(str(folder / "all.so"))
    library.systolith_describe.restype = ctypes.c_char_p
    return library


class Host:
    """An exported model, loaded. Without a `simulator`, its device can only say what it is."""

    def __init__(self, folder, files, simulator=None):
        self.library, self.file = load_library(folder, files), files["program.bin"]
        size, self._simulator = int.from_bytes(self.file[20:24], "little"), simulator
        self.memory, self.program = map(ctypes.create_string_buffer, (size, 64))
        self._registers = Read(self._read), Write(self._write)
        self.device = Device(None, *self._registers, ctypes.addressof(self.memory), 0, size)
        assert self.load(self.file) == "done"

    def _read(self, _, offset):
        if self._simulator:
            return self._simulator.read_register(offset)
        fixed = {"identity": IDENTITY, "configuration": checksum(SMALL)}
        return {REGISTERS[name].offset: value for name, value in fixed.items()}.get(offset, 0)

    def _write(self, _, offset, value):
        if not self._simulator:
            return
        starts = (offset, value) == (REGISTERS["control"].offset, Control.START)
        if starts:
            self._simulator.write_memory(0, self.memory.raw)
        self._simulator.write_register(offset, value)
        if starts:
            self._simulator.wait(10_000_000)
            self.memory.raw = self._simulator.read_memory(0, len(self.memory))

    def call(self, name, *arguments):
        result = getattr(self.library, f"systolith_{name}")(self.program, *arguments)
        return self.library.systolith_describe(result).decode()

    def load(self, file):
        return self.call("load", byref(self.device), file, c_size_t(len(file)))

    def attempt(self, inputs, outputs):
        inputs = [np.array(x, order="C") for x in inputs]
        pointers = ((c_void_p * len(x))(*(y.ctypes.data for y in x)) for x in (inputs, outputs))
        return self.call("model_run", *pointers)

    def run(self, inputs, like):
        """Outputs of the shapes and types of `like`."""
        outputs = [np.full(x.shape, 85, x.dtype) for x in like]
        assert self.attempt(inputs, outputs) == "done"
        return outputs
