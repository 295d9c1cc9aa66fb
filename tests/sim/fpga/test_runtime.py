"""What the C runtime refuses, against registers that are only a dictionary."""

import ctypes
import struct
import subprocess
from ctypes import CFUNCTYPE, byref, c_size_t, c_uint32, c_void_p
from importlib.resources import files
from zlib import crc32

import pytest

from systolith import cosim
from systolith.driver.program import Program, Segment
from systolith.export import design, image
from systolith.regress.configs import OBLONG, SMALL
from systolith_hw.registers import IDENTITY, REGISTERS, Control, Status, checksum

Read = CFUNCTYPE(c_uint32, c_void_p, c_uint32)
Write = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)
NAMES = {register.offset: name for name, register in REGISTERS.items()}
SEGMENTS = (Segment((), (), (), (), 0, 16, 64), Segment((), (), (), (), 128, 32, 192))
FILE = image.encode(Program(SMALL, SEGMENTS, ((0, b"first"), (250, b"second")), 256, {}))


class Device(ctypes.Structure):
    _fields_ = (
        *(("context", c_void_p), ("read", Read), ("write", Write), ("memory", c_void_p)),
        *(("bus_address", c_uint32), ("memory_bytes", c_uint32)),
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, tool = tmp_path_factory.mktemp("runtime"), cosim.find_tool("verilator")
    (folder / "systolith_registers.h").write_text(design.header(SMALL))
    source = str(files("systolith.export") / "c" / "systolith.c")
    command = [*tool.compiler, "-x", "c", "-shared", "-fPIC", "-I.", "-o", "runtime.so", source]
    subprocess.run(command, cwd=folder, env=tool.environment(), check=True)
    library = ctypes.CDLL(str(folder / "runtime.so"))
    library.systolith_describe.restype = ctypes.c_char_p
    return library


class Bench:
    def __init__(self, library, base=0x4000, size=256, **registers):
        self.library, self.written = library, {}
        self.registers = {"identity": IDENTITY, "configuration": checksum(SMALL), "status": 0}
        self.registers |= registers
        self.memory, self.program = (ctypes.create_string_buffer(n) for n in (256, 64))
        read = Read(lambda _, offset: self.registers[NAMES[offset]])
        write = Write(lambda _, offset, value: self.written.update({NAMES[offset]: value}))
        self.device = Device(None, read, write, ctypes.addressof(self.memory), base, size)

    def call(self, name, *arguments):
        result = getattr(self.library, f"systolith_{name}")(*arguments)
        return self.library.systolith_describe(result).decode()

    def load(self, file=FILE):
        return self.call("load", self.program, byref(self.device), file, c_size_t(len(file)))

    def refusal(self, file=FILE):
        message = self.load(file)
        assert "no such segment" in self.call("start", self.program, 0)
        assert not any(self.memory.raw) and not self.written
        return message


def test_a_program_is_loaded_and_started(library):
    bench = Bench(library)
    assert bench.load() == "done"
    assert bench.memory.raw == b"first" + bytes(245) + b"second"
    assert "no such segment" in bench.call("start", bench.program, 2)
    assert bench.call("start", bench.program, 1) == "done"
    assert list(bench.written.items()) == [
        *(("base", 0x4000), ("size", 256), ("commands", 128), ("command_bytes", 32)),
        *(("profile", 192), ("control", Control.START)),
    ]
    bench.registers["status"] = Status.BUSY
    assert "busy" in bench.call("start", bench.program, 0)


@pytest.mark.parametrize(
    ("status", "message"),
    [(0, "no segment"), (1, "busy"), (5, "busy"), (2, "done"), (6, "with a fault")],
)
def test_polling_clears_the_interrupt(library, status, message):
    bench = Bench(library, status=status)
    assert message in bench.call("poll", byref(bench.device))
    assert bench.written == ({"control": Control.ACKNOWLEDGE} if status & Status.DONE else {})


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ({"configuration": checksum(OBLONG)}, "another hardware configuration"),
        ({"identity": IDENTITY + 1}, "not this version"),
        ({"status": Status.BUSY}, "busy"),
        ({"size": 255}, "too small"),
        ({"base": 0x4800}, "misaligned"),
    ],
)
def test_another_device_is_refused(library, device, message):
    assert message in Bench(library, **device).refusal()


def test_a_damaged_file_is_refused(library):
    for at in range(len(FILE)):
        assert "damaged" in Bench(library).refusal(FILE[:at])
        flipped = FILE[:at] + bytes([FILE[at] ^ 0x10]) + FILE[at + 1 :]
        assert ("version" if at in range(4, 8) else "damaged") in Bench(library).refusal(flipped)


@pytest.mark.parametrize("word", [6, 7, 14, 15, 16, 17])
@pytest.mark.parametrize("value", [252, 0x40000000, 0xFFFFFFFF])
def test_a_valid_checksum_does_not_excuse_a_bad_count_or_address(library, word, value):
    file = bytearray(FILE)
    struct.pack_into("<I", file, 4 * word, value)
    struct.pack_into("<I", file, 8, crc32(file[12:]))
    assert "damaged" in Bench(library).refusal(bytes(file))
