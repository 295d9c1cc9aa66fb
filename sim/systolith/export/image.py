"""program.bin: the memory image, and what the C runtime needs to start its segments.

Every number is a little-endian 32-bit word::

    "SYLP", version, CRC-32 of all that follows
    identity, configuration, memory bytes, segments, blocks
    for each segment: commands, command bytes, profile
    for each block: address, length
    the blocks' bytes

Addresses count from the start of the image, so it runs wherever the `base` register points.
"""

import struct
from zlib import crc32

from systolith.driver.program import Program
from systolith_hw.registers import IDENTITY, checksum

MAGIC = b"SYLP"
VERSION = 1


def encode(program: Program) -> bytes:
    segments, blocks = program.segments, program.image
    words = [IDENTITY, checksum(program.config), program.memory_bytes, len(segments), len(blocks)]
    for segment in segments:
        words += [segment.command_address, segment.command_bytes, segment.profile_address]
    for address, data in blocks:
        words += [address, len(data)]
    body = b"".join([struct.pack(f"<{len(words)}I", *words), *(data for _, data in blocks)])
    return struct.pack("<4sII", MAGIC, VERSION, crc32(body)) + body


def checksum_of(file: bytes) -> int:
    return int.from_bytes(file[8:12], "little")
