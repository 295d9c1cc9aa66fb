"""The design's latencies, in cycles. The RTL, the estimate and the schedule's search share them.

The RTL is built from the pipeline depths. The other figures follow from its logic, and
tests/hw/test_timing.py measures them on the RTL.
"""

from systolith_hw.config import STRIP_VECTORS, TABLE_BYTES, Config
from systolith_hw.instructions import TABLE_ENTRIES, Element
from systolith_hw.isa import Compute, Route, words_of

# Pipeline depths

BANK_READ = 5
"""From a request to a bank of the activation buffer until its data."""
WEIGHT_READ = 2
"""The same for the weight buffer."""
WINDOW = BANK_READ + 1
"""From the feeder's request until the padded vector enters the array."""
ACCUMULATOR = 5
"""From a sum's last term until the drain can take the result."""
REVISIT = 4
"""The least time from one term of a pixel's sum to the next."""
PRODUCT = 5
"""From a requantizer's operands until their product."""
SCALE = PRODUCT + 2
"""From its operands until the rounded product."""
REQUANTIZE = 11
"""From its operands until the int8 result."""
OPERAND_PACE = 4
"""A DRAIN with an operand issues a group of channels once in this many cycles."""
OPERAND_PASS = 9
"""From that issue until the operand enters the requantizers."""
WEIGHTED_PACE = 2
"""One with a `weighted` addition does so once in this many."""
SMALL_PRODUCT = 2
"""From an int16 and a byte until their product."""
BLOCK_PASS = BANK_READ + 1 + SMALL_PRODUCT
"""From the issue of a block's sums until they enter the requantizers."""
TOTALS = 3
"""From a rounded product until it can leave the queue of int32 totals."""
OUTPUT = {
    Route.QUANTIZE: REQUANTIZE,
    Route.RAW: SCALE + TOTALS,
    Route.ADD: REQUANTIZE + SCALE + REQUANTIZE,
    Route.RESCALE: OPERAND_PASS + REQUANTIZE,
    Route.BLOCKS: BLOCK_PASS + SCALE + TOTALS,
    Route.WEIGHTED: REQUANTIZE + SMALL_PRODUCT + REQUANTIZE,
}
"""From the issue of a group of channels until its results, for each mode of DRAIN."""
VECTOR_OPERANDS = 3
"""From the vector unit's read of its registers until the scalers' operands."""
VECTOR_PRODUCT = PRODUCT + 3
"""From there until the product, as an int32 or a rounded float."""
VECTOR_COMBINE = 5
"""From there until it is combined with the third operand."""
VECTOR_FINISH = 3
"""From there until the result is rounded and clamped."""
VECTOR_RESULT = VECTOR_OPERANDS + VECTOR_PRODUCT + VECTOR_COMBINE + VECTOR_FINISH
VECTOR_STRIP = STRIP_VECTORS
"""The vectors that an instruction runs over before the next. So that the next can read its
results, it is more than `VECTOR_RESULT`."""
DIVIDE_STEPS = 26
"""The cycles that a DIVIDE adds for each vector, in which it finds the quotient's bits."""


def array(config: Config) -> int:
    """From a vector's entry into the array until its sums."""
    return config.rows + config.lanes + 1


def result(config: Config) -> int:
    """From the feeder's last read for a pixel until the drain can take its result."""
    return WINDOW + array(config) + ACCUMULATOR


# The way of a command

FETCH_REQUEST = 2
"""From room in the fetch queue until the request that fills it."""
DEAL = 2
"""From the arrival of a command's last word until it is in its unit's queue."""
QUEUE = 3
"""From there until it starts, if nothing is before it."""
DEPENDENCY = 1
"""From a command's end until the start of one that waits for it."""
FINISH = 2
"""From the last command's end until the sequencer knows that it was the last."""
INTERRUPT = 2
"""From there, or from the answer to the last profile record, until the job's end."""


def turnaround(words: int) -> int:
    """From the cycle in which a unit takes a command until the next, of `words`, can start."""
    return words + 1


# Transfers

WEIGHTS_BURST = 3
"""From the start of a WEIGHTS until its first burst is requested."""
TRANSFER_BURST = 4
"""The same for a LOAD or a STORE."""
PROFILE_BURST = 2
"""From a mark until its record's burst is requested."""
READ = 2
"""What the AXI master adds to the memory's latency in a read."""
WRITE = BANK_READ + 2
"""From the request for a write burst until its first beat is on the bus."""
NARROW = 1
"""What a bus of fewer than 128 bits adds to each of those two."""
READ_WINDOW = 3
"""From the request for a read burst until it counts against `OPEN_READ_BEATS`."""

# COMPUTE

COMPUTE_START = 4
"""From a COMPUTE's start until its first tile begins to load."""
TILE_LOAD = 2
"""From there until the tile's first vector can be read."""
TILE_WALK = 2
"""From a tile's first vector until the command's next tile can begin to load."""
COMPUTE_TURNAROUND = turnaround(words_of(Compute)) + COMPUTE_START + TILE_LOAD
"""The least time from the first vector of a COMPUTE's last tile to the next command's first."""
COMPUTE_IDLE = 2
"""From an `idle` COMPUTE's start, or the end of the one before if that is later, until its end."""
RESULT_RELEASE = 4
"""From the drain's taking a result until the feeder can use its place in the queue."""

# DRAIN

DRAIN_START = 3
"""From a DRAIN's start until it asks for its first records."""
RECORD_REQUEST = 2
"""From there until their first line is read."""
RECORD_FETCH = 4
"""From the request until the drain can take the column tile, besides a cycle for each line."""
TABLE_READS = TABLE_BYTES // 4
"""A lookup table takes a cycle for each four entries."""
COLUMN_TILE = 1
"""The drain's pause between column tiles whose records are ready."""

# VECTOR. It issues a beat a cycle: see `vector_beats`. A multiplying vector waits while DRAIN
# has the scalers, and a read or a write while a unit with priority has the bank.

VECTOR_PROGRAM = 1
"""From the time at which its last instruction would be in a queue until a VECTOR can begin."""
VECTOR_START = 4
"""From its start, or from then if that is later, until its first beat."""
VECTOR_TABLE_BEATS = TABLE_ENTRIES
"""With `load_table`, these come first."""
VECTOR_FLUSH = BANK_READ + VECTOR_RESULT + 5
"""From the end of its last beat until it is done, besides a cycle for each beat of one store."""


def vector_reduction(config: Config) -> int:
    """The least that a reduction adds to `VECTOR_FLUSH`, in place of the store's beats."""
    return config.vector_lanes.bit_length() + 1


def vector_beats(config: Config, *elements: int) -> int:
    """The beats of one vector of an instruction that reads, or stores, each of these `Element`s.

    A scalar takes one more at a strip's first vector and wherever its address changes. A strip of
    fewer than `VECTOR_STRIP` vectors takes one for each that it lacks, but in the last instruction.
    """
    widest = max((Element(element).size for element in elements), default=0)
    return max(1, widest * config.vector_lanes // config.bank_width)
