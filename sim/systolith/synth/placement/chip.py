"""The places of the LFE5U-85F, as nextpnr names them, in one row of numbered sites.

A logic tile has four slices, and a slice has two slots, each with a LUT and a flip-flop. The tiles'
sites come first, row by row, and then those of the multipliers and the block RAMs.
"""

import numpy as np

SLOT, SLICE, TILE = 2, 4, 16
"""In sites. An even site is a LUT's, and the next is its flip-flop's."""
RAM_WRITE_PORT = 2 * SLICE + 1
"""In a tile that is a RAM, the write port takes the third slice."""

_MULTIPLIER_ROWS, _RAM_ROWS = (10, 34, 58), (22, 46, 70, 82)
_COLUMNS = range(2, 125)
_ROWS = [y for y in range(2, 94) if y not in _MULTIPLIER_ROWS + _RAM_ROWS]
_GROUPS = (*range(4, 59, 9), *range(69, 115, 9))
"""The first column of each four multipliers or block RAMs."""
WIDTH, HEIGHT = len(_COLUMNS), len(_ROWS)

_LOGIC = [
    (x, y, f"SLICE{name}.{kind}{slot}")
    for y in _ROWS
    for x in _COLUMNS
    for name in "ABCD"
    for slot in (0, 1)
    for kind in ("K", "FF")
]
_MULTIPLIERS = [
    (x + n, y, f"MULT18_{n}") for x in _GROUPS for n in (0, 1, 4, 5) for y in _MULTIPLIER_ROWS
]
_RAMS = [(x + 2 * n, y, f"EBR{n}") for x in _GROUPS for n in range(4) for y in _RAM_ROWS]
_SITES = _LOGIC + _MULTIPLIERS + _RAMS

LOGIC_SITES = len(_LOGIC)
BLOCK_SITES = {
    "MULT18X18D": range(LOGIC_SITES, LOGIC_SITES + len(_MULTIPLIERS)),
    "DP16KD": range(len(_SITES) - len(_RAMS), len(_SITES)),
}
"""By the type of cell that each takes."""
POSITIONS = np.stack(
    [
        np.array([x for x, _, _ in _SITES]) - _COLUMNS.start,
        np.interp([y for _, y, _ in _SITES], _ROWS, range(HEIGHT)),
    ],
    axis=1,
    dtype=np.float32,
)
"""Of each site, in logic tiles. The other blocks lie between two rows of those."""
PINS = ("X15/Y0/PIOA", "X15/Y0/PIOB", "X24/Y0/PIOB", "X24/Y0/PIOA")
"""For the wrapper's four."""


def name_of(site: int, cell_type: str) -> str:
    x, y, name = _SITES[site]
    return f"X{x}/Y{y}/{'SLICEC.RAMW' if cell_type == 'TRELLIS_RAMW' else name}"


def position_of(name: str) -> tuple[float, float]:
    """Of the logic that is nearest to any site of the chip, such as `X0/Y47/PIOA`."""
    x, y = (int(part[1:]) for part in name.split("/")[:2])
    return np.interp(x, _COLUMNS, range(WIDTH)), np.interp(y, _ROWS, range(HEIGHT))
