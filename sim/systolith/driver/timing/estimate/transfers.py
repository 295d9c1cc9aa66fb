"""The three units that only make bursts."""

from systolith.driver.timing.estimate.clock import Process, Waiting
from systolith.driver.timing.estimate.machine import Machine
from systolith.driver.timing.estimate.memory import Packet
from systolith.driver.timing.estimate.packets import last_run, run_traffic, transfer_traffic
from systolith.driver.timing.estimate.reader import Client
from systolith_hw import timing
from systolith_hw.config import WRITE_QUEUE_BEATS
from systolith_hw.isa import Unit

_HELD_BURSTS = 2
"""One waits in the splitter, and one in the skid buffer after it."""


def weights(machine: Machine) -> Process:
    queue, reader, bursts = machine.queues[Unit.WEIGHTS], machine.reader, 0
    for command, grain in zip(queue.commands, machine.grains[Unit.WEIGHTS], strict=True):
        start = (yield from queue.start()).cycle
        yield start + timing.WEIGHTS_BURST
        traffic = run_traffic(command.memory, command.length, grain)
        reader.read(reader.weights, traffic, done=queue.done)
        queue.taken.add(max(start + 1, (yield from _split(reader.weights, bursts))))
        bursts += traffic.bursts


def load(machine: Machine) -> Process:
    queue, reader, bursts = machine.queues[Unit.LOAD], machine.reader, 0
    for command, grain in zip(queue.commands, machine.grains[Unit.LOAD], strict=True):
        start = (yield from queue.start()).cycle
        yield start + timing.TRANSFER_BURST
        traffic = transfer_traffic(command, grain)
        rivals = (machine.drain_writes[command.bank], machine.vector_writes[command.bank])
        reader.read(reader.loads, traffic, rivals, queue.done)
        bursts += traffic.bursts
        last = last_run(command).bursts
        taken = yield from _split(reader.loads, bursts - last)
        queue.taken.add(max(start + 2 + traffic.bursts - last, taken))


def store(machine: Machine) -> Process:
    queue, channel = machine.queues[Unit.STORE], machine.memory.writes
    for command, grain in zip(queue.commands, machine.grains[Unit.STORE], strict=True):
        start = (yield from queue.start()).cycle
        due, port = (
            start + timing.TRANSFER_BURST + timing.WRITE,
            machine.store_reads[command.bank],
        )
        traffic, last = transfer_traffic(command, grain), last_run(command)
        for beats, bursts in traffic.packets:
            channel.send(Packet(due, beats, bursts, port))
        channel.packets[-1].done = queue.done
        # It is taken with its last run. Ahead of that are the held bursts, the writer's own burst
        # and a queue of beats.
        ahead = (_HELD_BURSTS + 1) * traffic.beats // traffic.bursts
        ahead += last.beats + WRITE_QUEUE_BEATS
        before = channel.beats.total + sum(packet.beats for packet in channel.packets) - ahead
        while channel.beats.total < before:
            yield channel.beats
        queue.taken.add(max(start + 2 + traffic.bursts - last.bursts, channel.beats.when(before)))


def _split(client: Client, bursts: int) -> Waiting[float]:
    """When the splitter takes the run that follows these bursts."""
    while client.requested.total < bursts - _HELD_BURSTS:
        yield client.requested
    return client.requested.when(bursts - _HELD_BURSTS) - 1
