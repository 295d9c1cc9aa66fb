"""The vector unit's arithmetic in the whole design, against numpy and plain Python integers."""

import numpy as np
import pytest

from systolith import cosim
from systolith.device import Memory
from systolith.regress.configs import SMALL
from systolith_hw.instructions import (
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Reduce,
    Source,
)
from systolith_hw.isa import Load, Store, Vector
from tests.hw.jobs import SEED, Job, execute, scaled, wrapped

NAN = 0x7FC00000
CHUNK = SMALL.bank_bytes // 8
FRACTIONS = (0, 1, 2, 0x3FFFFF, 0x400000, 0x400001, 0x7FFFFE, 0x7FFFFF)
EXPONENTS = (0, 1, 2, 24, 63, 64, 103, 125, 126, 127, 128, 151, 190, 253, 254, 255)

sizes = pytest.mark.parametrize("size", [1, pytest.param(64, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def device():
    with cosim.simulate(SMALL, memory=Memory(bytes_per_cycle=32, latency=1)) as simulation:
        yield simulation


@pytest.fixture
def rng():
    with np.errstate(all="ignore"):
        yield np.random.default_rng(SEED)


def finish(device, job, address, count):
    size = len(job.image) + len(job.stream)
    device.allocate(size)
    device.write_memory(0, bytes(job.image))
    execute(device, bytes(job.stream), address=len(job.image), size=size)
    return np.frombuffer(device.read_memory(address, 4 * count), np.uint32)


def run(device, first, second, table=None, **operation):
    """One instruction on words, with `first` as its `a`, and `second` as its `b` and its `c`."""
    job = Job(SMALL)
    sources = [job.place(words(x).tobytes()) for x in (first, second)]
    results = job.place(bytes(4 * len(first)))
    if table is not None:
        job.append(Load(memory=job.place(table.tobytes()), length=table.nbytes))
        job.append(Vector(load_table=1, program=(Instruction(a=Source.FIRST),)))
    word = {"a": Source.VECTOR, "vector": Element.WORD}
    program = (Instruction(vector_buffer=4 * CHUNK, **word), Instruction(**word, **operation))
    for start in range(0, len(first), CHUNK):
        count = min(CHUNK, len(first) - start)
        for index, source in enumerate(sources):
            job.append(Load(memory=source + 4 * start, buffer=4 * CHUNK * index, length=4 * count))
        output = {"output": Element.WORD, "bank": 1}
        job.append(Vector(instructions=2, length=count, program=program, **output))
        job.append(Store(bank=1, memory=results + 4 * start, length=4 * count))
    return finish(device, job, results, len(first))


def words(values):
    """The low 32 bits of integers, or the bits of floats with the one NaN that the unit gives."""
    if values.dtype == np.float32:
        return np.where(np.isnan(values), np.uint32(NAN), values.view(np.uint32))
    return values.astype(np.uint32)


def check(device, expected, first, second=None, **operation):
    second = first if second is None else second
    found, expected = run(device, first, second, **operation), words(expected)
    wrong = np.flatnonzero(found != expected)[:5]
    columns = (words(first), words(second), found, expected)
    assert not [" ".join(f"{column[n]:08x}" for column in columns) for n in wrong]


def grid(*axes):
    return [x.ravel() for x in np.meshgrid(*(np.array(axis, np.int64) for axis in axes))]


def floats(sign, exponent, fraction):
    return words(sign << 31 | exponent << 23 | fraction)


def sparse(rng, bits, count):
    """Few set bits, or few clear ones, which make ties and long carries."""
    draws = rng.integers(0, 1 << bits, (3, count))
    values = np.where(rng.random(count) < 0.3, draws[0], draws[0] & draws[1] & draws[2])
    values = (
        values
        >> (low := rng.integers(0, bits, count))
        << low
        >> rng.integers(0, bits, count) * (rng.random(count) < 0.3)
    )
    return np.where(rng.random(count) < 0.3, (1 << bits) - 1 - values, values)


def float_pairs(rng, size):
    """Corners with each other, then exponents that cancel, underflow and overflow."""
    corners = floats(*grid((0, 1), EXPONENTS, FRACTIONS))
    pairs = [words(x) for x in grid(corners, corners if size > 1 else corners[::3])]
    count = 12_000 * size
    one = np.where(rng.random(count) < 0.2, 0, rng.integers(0, 256, count))
    kinds = np.stack([one, 127 - one, 381 - one, one + 127, one - 127])
    near = kinds[rng.integers(0, len(kinds), count), np.arange(count)]
    spread = rng.integers(-27, 28, count) // rng.choice([1, 1, 16], count)
    exponents = [one, (near + spread).clip(0, 255)]
    if size > 1:
        every = [np.tile(x, 4) for x in grid(range(256), range(256))]
        exponents = [np.concatenate(both) for both in zip(exponents, every, strict=True)]
    return [
        np.concatenate([fixed, floats(rng.integers(0, 2, len(x)), x, sparse(rng, 23, len(x)))])
        for fixed, x in zip(pairs, exponents, strict=True)
    ]


def integer_pairs(rng, size):
    corners = [
        sign * (1 << bit) + step
        for sign in (1, -1)
        for bit in (0, 8, 16, 23, 30, 31)
        for step in (-1, 0, 1)
    ]
    drawn = (sparse(rng, 32, 2000 * size) for _ in range(2))
    return [
        np.concatenate(x).astype(np.int32) for x in zip(grid(corners, corners), drawn, strict=True)
    ]


def minimum(a, b):
    """Numpy leaves the order of the two zeros open."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def maximum(a, b):
    return -minimum(-a, -b)


COMBINATIONS = {
    Combine.ADD: np.add,
    Combine.SUBTRACT: np.subtract,
    Combine.SUBTRACT_FROM: lambda p, c: c - p,
    Combine.MINIMUM: minimum,
    Combine.MAXIMUM: maximum,
    Combine.LESS: np.less,
    Combine.EQUAL: np.equal,
}


@sizes
@pytest.mark.parametrize("combine", COMBINATIONS, ids=lambda combine: combine.name)
def test_floats_combine(device, rng, size, combine):
    p, c = float_pairs(rng, size)
    expected = COMBINATIONS[combine](p.view(np.float32), c.view(np.float32))
    check(device, expected, p, c, combine=combine, in_float=1)


@sizes
@pytest.mark.parametrize(
    ("multiply", "operation"), [(Multiply.FLOAT, np.multiply), (Multiply.DIVIDE, np.divide)]
)
def test_float_products_and_quotients(device, rng, size, multiply, operation):
    a, b = float_pairs(rng, size)
    ignored = {"offset": -7, "shift": 40, "double_round": 1}
    expected = operation(a.view(np.float32), b.view(np.float32))
    check(device, expected, a, b, multiply=multiply, **ignored)


def test_a_product_is_rounded_before_it_is_added(device, rng):
    a, b = rng.standard_normal((2, 2000), np.float32)
    check(device, a * b - b, a, b, multiply=Multiply.FLOAT, combine=Combine.SUBTRACT, in_float=1)


@sizes
def test_integers_combine(device, rng, size):
    p, c = integer_pairs(rng, size)
    logic = {Combine.AND: np.bitwise_and, Combine.OR: np.bitwise_or, Combine.XOR: np.bitwise_xor}
    extremes = {Combine.MINIMUM: np.minimum, Combine.MAXIMUM: np.maximum}
    for combine, operation in (COMBINATIONS | logic | extremes).items():
        check(device, operation(p, c), p, c, combine=combine)
    check(device, p.astype(np.float32), p, c, combine=Combine.TO_FLOAT)


@pytest.mark.parametrize(
    "shifts", [(0, 1, 8, 31, 32, 41, 62, 63), pytest.param(range(64), marks=pytest.mark.slow)]
)
def test_integer_scaling(device, rng, shifts):
    a, b = integer_pairs(rng, 1)
    for shift in shifts:
        for double_round, factors in ((0, b), (1, b & 0x7FFFFFFF)):
            offset = int(rng.integers(-256, 256)) * (shift % 2)
            pairs = zip(a.tolist(), factors.tolist(), strict=True)
            exact = [scaled(wrapped(x + offset, 32), y, shift, double_round) for x, y in pairs]
            scaling = {"offset": offset, "shift": shift, "double_round": double_round}
            check(device, np.array(exact), a, factors, multiply=Multiply.SCALE, **scaling)


@sizes
def test_rounding_to_int32(device, rng, size):
    exponents = (0, 1, *range(124, 161), 254, 255)
    halves = [
        (odd << bit) + step & 0x7FFFFF for bit in range(23) for odd in (1, 3) for step in (-1, 0, 1)
    ]
    values = floats(*grid((0, 1), exponents, [*halves, *sparse(rng, 23, 50 * size)]))
    nearest = np.nan_to_num(np.rint(values.view(np.float32).astype(np.float64)))
    expected = nearest.clip(-(2**31), 2**31 - 1).astype(np.int64)
    check(device, expected, values, finish=Finish.ROUND)
    limits = {"clamp": 1, "minimum": -128, "maximum": 127}
    check(device, expected.clip(-128, 127), values, finish=Finish.ROUND, **limits)


@pytest.mark.parametrize("step", [31, pytest.param(1, marks=pytest.mark.slow)])
def test_rounding_to_bfloat16(device, rng, step):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    corners = [sign | x for sign in (0, 0x8000) for x in (0, 0x7F, 0x7F7F, 0x7F80, 0x7FFF)]
    upper, lower = grid(
        [*range(0, 1 << 16, step), *corners], (0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF)
    )
    values = words(upper << 16 | lower)
    expected = values.view(np.float32).astype(bfloat16).astype(np.float32)
    check(device, expected, values, finish=Finish.BFLOAT16)


@pytest.mark.parametrize("limits", [(-256, 255), (-128, 127), (0, 255), (5, 5), (-256, -256)])
def test_the_clamp(device, limits):
    far = [sign << bit for sign in (1, -1) for bit in range(9, 31)]
    values = np.array([*range(-600, 600), *far, 2**31 - 1, -(2**31)])
    check(device, values.clip(*limits), values, clamp=1, minimum=limits[0], maximum=limits[1])


def test_every_entry_and_byte_of_the_table(device, rng):
    table = rng.integers(0, 1 << 32, 256, np.uint32)
    indices = np.arange(-256, 256) + (rng.integers(0, 1 << 22, 512) << 8)
    entries = table[(indices + 200) % 256]
    bytes_ = {LookUp.BYTE_0 + n: entries.view(np.int8)[n::4] for n in range(4)}
    for look_up, expected in (bytes_ | {LookUp.WORD: entries}).items():
        lookup = {"look_up": look_up, "table_offset": 200, "combine": Combine.OR}
        check(device, expected, np.zeros(512, np.int32), indices, table=table, **lookup)


@pytest.mark.parametrize("length", [1, 2, 3, 8])
def test_reductions(device, rng, length):
    corners = floats(*grid((0, 1), (0, 1, 127, 255), (0, 1, 0x400000, 0x7FFFFF)))
    rows = SMALL.bank_bytes // 4 // length
    values = rng.choice(corners, (rows, length))
    values[: rows // 4] |= 1 << 31
    values[-4:] &= 1 << 31
    largest = values.view(np.float32)[:, 0]
    for column in values.view(np.float32).T:
        largest = maximum(largest, column)
    reductions = {
        Reduce.SUM: values.sum(1),
        Reduce.MAXIMUM: values.view(np.int32).max(1),
        Reduce.FLOAT_MAXIMUM: largest,
        Reduce.MAGNITUDE: (values & 0x7FFFFFFF).max(1),
    }
    for reduce, expected in reductions.items():
        job = Job(SMALL)
        address = job.place(values.tobytes())
        read = Instruction(a=Source.VECTOR, vector=Element.WORD, vector_row_step=4 * length)
        job.append(Load(memory=address, length=values.nbytes))
        job.append(Vector(rows=rows, length=length, reduce=reduce, bank=1, program=(read,)))
        job.append(Store(bank=1, memory=address, length=4 * rows))
        assert finish(device, job, address, rows).tolist() == words(expected).tolist(), reduce
