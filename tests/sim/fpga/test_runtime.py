"""The C runtime against registers that are only a dictionary, and a model of a cache."""

import ctypes
import struct
from ctypes import byref, c_size_t
from zlib import crc32

import pytest

from systolith.driver.program import Program, Segment
from systolith.export import image
from systolith.regress.configs import OBLONG, SMALL
from systolith_hw.registers import IDENTITY, REGISTERS, Control, Status, checksum
from tests.sim.fpga.building import HERE, Device, Read, Write, load_library

NAMES = {register.offset: name for name, register in REGISTERS.items()}
SEGMENTS = (Segment((), (), (), (), 0, 16, 64), Segment((), (), (), (), 128, 32, 192))
FILE = image.encode(Program(SMALL, SEGMENTS, ((0, b"first"), (250, b"second")), 256, {}))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return load_library(tmp_path_factory.mktemp("runtime"), {}, HERE / "cache.c")


class Bench:
    def __init__(self, library, base=0x4000, size=256, **registers):
        self.library, self.written = library, []
        self.registers = {"identity": IDENTITY, "configuration": checksum(SMALL), "status": 0}
        self.registers |= registers
        self.memory, self.program = (ctypes.create_string_buffer(n) for n in (256, 64))
        read = Read(lambda _, offset: self.registers[NAMES[offset]])
        write = Write(lambda _, offset, value: self.written.append((NAMES[offset], value)))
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
    assert [write for write in bench.written if write != ("control", 0)] == [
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
    assert bench.written == [("control", Control.ACKNOWLEDGE)] * bool(status & Status.DONE)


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


@pytest.mark.parametrize(("address", "size"), [(257, 0), (250, 7), (2**32 - 1, 2), (1, 2**64 - 1)])
@pytest.mark.parametrize("copy", ["read", "write"])
def test_a_copy_stays_in_the_memory(library, copy, address, size):
    bench = Bench(library)
    assert bench.load() == "done"
    assert "too small" in bench.call(copy, bench.program, address, None, c_size_t(size))


class CachedBench(Bench):
    """Its accelerator checks that it sees the program, and then adds 1 to each of some bytes."""

    def __init__(self, library, line, *, hooks):
        super().__init__(library)
        self.saw_program, self.work = [], range(0)
        self.device.write = self._write = Write(self._written)
        self.inner, self.device = self.device, Device()
        library.cache_open(byref(self.device), byref(self.inner), line, not hooks)
        self.hooks = byref(ctypes.c_char.in_dll(library, "cache_hooks")) if hooks else None
        # With hooks, these lines are still dirty at the load.
        ctypes.memset(self.device.memory if hooks else self.memory, 7, 256)

    def _written(self, _, offset, value):
        if (NAMES[offset], value) == ("control", Control.START):
            memory = self.memory.raw
            self.saw_program.append(memory[:5] + memory[250:] == b"firstsecond")
            self.memory[self.work.start : self.work.stop] = bytes(memory[x] + 1 for x in self.work)
            self.registers["status"] = Status.DONE

    def load(self, file=FILE):
        arguments = byref(self.device), self.hooks
        return self.call("load_cached", self.program, *arguments, file, c_size_t(len(file)))

    def run(self, work):
        self.work = work
        assert (
            self.call("start", self.program, 0) == self.call("poll", byref(self.device)) == "done"
        )

    def put(self, address, data):
        assert self.call("write", self.program, address, data, c_size_t(len(data))) == "done"

    def get(self, address, size):
        found = ctypes.create_string_buffer(size)
        assert self.call("read", self.program, address, found, c_size_t(size)) == "done"
        return found.raw


@pytest.mark.parametrize("hooks", [True, False])
@pytest.mark.parametrize("line", [16, 64, 128])
def test_a_write_back_cache_loses_nothing(library, line, hooks):
    """What the processor writes shares lines, at both ends, with what the accelerator keeps."""
    bench = CachedBench(library, line, hooks=hooks)
    assert bench.load() == "done"
    for runs in range(1, 4):
        bench.put(70, bytes([10 * runs]) * 61)
        bench.device.read(bench.device.context, REGISTERS["status"].offset)
        bench.run(range(40, 200))
        assert bench.get(70, 61) == bytes([10 * runs + 1]) * 61
        bench.run(range(40, 200))
    assert bench.get(39, 162) == bytes([7, *[13] * 30, *[32] * 61, *[13] * 69, 7])
    assert bench.saw_program == [True] * 6


def test_a_caller_without_hooks_may_use_the_memory_itself(library):
    bench = CachedBench(library, 64, hooks=False)
    assert Bench.load(bench) == "done"
    assert "no segment" in bench.call("poll", byref(bench.device))
    for value in (20, 30):
        ctypes.memset(bench.device.memory + 100, value, 4)
        bench.run(range(100, 104))
        assert ctypes.string_at(bench.device.memory + 100, 4) == bytes([value + 1]) * 4
    assert bench.saw_program == [True, True]


def test_the_model_of_the_cache_hides_what_is_not_cleaned(library):
    bench = CachedBench(library, 64, hooks=True)
    assert Bench.load(bench) == "done"
    bench.run(range(100, 104))
    assert bench.saw_program == [False] and bench.get(100, 4) == bytes([7]) * 4
