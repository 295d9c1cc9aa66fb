"""LiteX's BIOS, which trains the DRAM and then receives the firmware, as the contents of the ROM.

One call of the compiler takes the place of LiteX's makefiles, which would compile the C library
anew for each system, and cannot work in a folder with a space in its name.
"""

import struct
from pathlib import Path

from systolith.cosim import cache
from systolith.cosim.build import package_folder
from systolith.soc.compiler import Compiler

ROM = "system_rom.init"

_SOURCES = (
    *(f"bios/{name}.c" for name in ("main", "boot", "helpers", "readline_simple")),
    *(f"bios/cmds/cmd_{name}.c" for name in ("bios", "boot", "litedram")),
    *(f"libbase/{name}.c" for name in ("console", "crc16", "crc32", "i2c", "isr", "memtest")),
    *(f"libbase/{name}.c" for name in ("progress", "system", "uart")),
    *(f"liblitedram/{name}.c" for name in ("accessors", "sdram", "sdram_spd", "utils")),
    "libc/stdio.c",
)
_FLAGS = (
    *("-Os", "-std=gnu99", "-fno-builtin", "-w", "-D__vexriscv__"),
    *("-DBIOS_CONSOLE_LITE", "-DBIOS_CONSOLE_NO_AUTOCOMPLETE"),
    *("-DPICOLIBC_INTEGER_PRINTF_SCANF", "-Wl,--defsym=vfprintf=__i_vfprintf"),
)


def rom(compiler: Compiler, project: Path) -> bytes:
    """The file `ROM`, for the system that LiteX wrote to `project`, a folder of the cache."""
    soc = package_folder("litex") / "soc"
    software, cpu, generated = soc / "software", soc / "cores/cpu/vexriscv", project / "software"
    includes = [software, software / "include", software / "libbase", cpu, generated / "include"]

    def make(folder: Path) -> None:
        cache.announce("Compiling LiteX's BIOS")
        arguments: list[str | Path] = [*_FLAGS, *(f"-I{path}" for path in includes)]
        # The linker script knows the start-up code by the name of its object file.
        compiler.assemble(cpu / "crt0.S", folder / "crt0.o")
        arguments += ["crt0.o", cpu / "boot-helper.S", *(software / name for name in _SOURCES)]
        arguments += [f"-L{generated / 'include'}", "-T", software / "bios/linker.ld"]
        compiler.link("bios", arguments, folder)

    folder = cache.entry("bios", cache.key(compiler, project, _SOURCES, _FLAGS), make)
    words = struct.iter_unpack("<I", (folder / "bios.bin").read_bytes())
    return "".join(f"{word:08x}\n" for (word,) in words).encode()
