"""The bits of `Simulation.events`: the `events` port, the interrupt, and then `vector_events`."""

from systolith_hw.isa import Unit

_ON_EVENTS: list[Unit] = [unit for unit in Unit if unit != Unit.VECTOR]

INTERRUPT = 1 << 2 * len(_ON_EVENTS)
STARTED = {unit: 1 << bit for bit, unit in enumerate(_ON_EVENTS)} | {Unit.VECTOR: INTERRUPT << 1}
DONE = {unit: STARTED[unit] << len(_ON_EVENTS) for unit in _ON_EVENTS}
DONE[Unit.VECTOR] = INTERRUPT << 2
