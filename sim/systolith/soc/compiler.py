"""The RISC-V cross compiler, and the C library that the BIOS and the firmware share."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from systolith.cosim import cache, process
from systolith.cosim.build import package_folder
from systolith.errors import ToolError
from systolith.workers import cores

_TRIPLES = ("riscv64-unknown-elf", "riscv64-elf", "riscv32-unknown-elf", "riscv-none-elf")
_INSTALL = "On Debian or Ubuntu: sudo apt install gcc-riscv64-unknown-elf"
# In version 2.2 of the specification, the base set still has the CSR instructions.
_TARGET = ("-march=rv32im", "-misa-spec=2.2", "-mabi=ilp32")
_SECTIONS = ("-ffunction-sections", "-fdata-sections")
_PICOLIBC = "pythondata_software_picolibc"
_UNUSED = ("debug", "multilib", "picocrt", "semihost", "atomic-ungetc", "thread-local-storage")
_PICOLIBC_OPTIONS = ("-Doptimization=2", *(f"-D{option}=false" for option in _UNUSED))
"""Optimized for size, its `memcpy` would copy byte by byte."""


@dataclass(frozen=True)
class Compiler:
    prefix: str
    """Of the path of each of its programs."""
    version: str

    def link(self, name: str, arguments: Sequence[str | Path], folder: Path) -> None:
        """Compiles `name`.elf and `name`.bin in `folder`."""
        library, headers = self._picolibc(), package_folder(_PICOLIBC) / "data/newlib/libc"
        includes = [f"-I{x}" for x in (headers / "tinystdio", headers / "include", library)]
        flags = [*_TARGET, *_SECTIONS, *includes, "-nostdlib", "-Wl,--gc-sections"]
        elf = f"{name}.elf"
        self._run(folder, "gcc", *flags, *arguments, library / "libc.a", "-lgcc", "-o", elf)
        self._run(folder, "objcopy", "-O", "binary", elf, f"{name}.bin")

    def assemble(self, source: Path, target: Path) -> None:
        self._run(target.parent, "gcc", *_TARGET, "-c", source, "-o", target.name)

    def symbol(self, elf: Path, name: str) -> int:
        table = _output(f"{self.prefix}nm", "--portability", elf).splitlines()
        return next(int(line.split()[2], 16) for line in table if line.split()[0] == name)

    def _run(self, folder: Path, program: str, *arguments: str | Path) -> None:
        command, log = [self.prefix + program, *arguments], folder / "compiler.log"
        process.run(f"RISC-V {program}", command, folder=folder, log=log, environment=os.environ)

    def _picolibc(self) -> Path:
        def make(folder: Path) -> None:
            cache.announce("Compiling the C library for the CPU; later runs will reuse it")
            (folder / "cross.txt").write_text(self._cross_file(), encoding="utf-8")
            ninja = importlib.import_module("ninja").BIN_DIR + "/ninja"
            meson = [sys.executable, "-P", "-m", "mesonbuild.mesonmain", "setup"]
            meson += ["--cross-file=cross.txt", *_PICOLIBC_OPTIONS]
            for command in (
                [*meson, "work", str(package_folder(_PICOLIBC) / "data")],
                [ninja, "-C", "work", f"-j{cores()}", "newlib/libc.a"],
            ):
                process.run(
                    "Compiling picolibc",
                    command,
                    folder=folder,
                    log=folder / "build.log",
                    environment=process.python_environment() | {"NINJA": ninja},
                )
            for name in ("newlib/libc.a", "picolibc.h"):
                shutil.copy(folder / "work" / name, folder)
            shutil.rmtree(folder / "work")

        version = importlib.metadata.version(_PICOLIBC)
        name = cache.key(self, version, self._cross_file(), _PICOLIBC_OPTIONS)
        return cache.entry("picolibc", name, make)

    def _cross_file(self) -> str:
        return (
            f"[binaries]\nc = {[f'{self.prefix}gcc', '-nostdlib', *_TARGET]!r}\n"
            f"ar = {self.prefix + 'ar'!r}\nnm = {self.prefix + 'nm'!r}\n"
            f"strip = {self.prefix + 'strip'!r}\n"
            "[host_machine]\nsystem = 'none'\ncpu_family = 'riscv'\ncpu = 'riscv'\n"
            "endian = 'little'\n[properties]\nskip_sanity_check = true\n"
        )


def find_compiler() -> Compiler:
    for triple in _TRIPLES:
        if found := shutil.which(f"{triple}-gcc"):
            gcc = str(Path(found).absolute())
            return Compiler(gcc.removesuffix("gcc"), _output(gcc, "--version"))
    raise ToolError(f"no RISC-V compiler, such as {_TRIPLES[0]}-gcc, is on PATH. {_INSTALL}")


def _output(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise ToolError(f"{command[0]} does not run: {error}. {_INSTALL}") from None
