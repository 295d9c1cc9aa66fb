"""Says in a sentence what limits a layer, from its counters."""

from systolith.device import Memory
from systolith.report.schema import Layer

_MOSTLY = 0.8

_WAITS = {
    "weights": "Weights: the array waits for a tile in {share} of the cycles",
    "inputs": "Inputs: the array waits for a load or the layer before in {share} of the cycles",
    "output": "Output: the array waits for the requantizers or a store in {share} of the cycles",
    "commands": "Commands: the array waits for its next command in {share} of the cycles",
}


def limit(layer: Layer, memory: Memory, bus_bits: int) -> str:
    cycles = max(layer["cycles"], 1)
    shares = {cause: value / cycles for cause, value in layer["causes"].items()}
    computing = shares.pop("computing")
    wait = max(shares, key=lambda cause: shares[cause])
    bus = min(_bus_cycles(layer, memory, bus_bits) / cycles, 1)
    # A layer loses cycles either to waiting, or to PEs that have nothing to do while it computes.
    unfilled = computing - layer["utilization"]
    if 1 - computing > max(unfilled, 1 - _MOSTLY) and bus >= _MOSTLY:
        traffic = max(layer["bytes"], key=lambda kind: layer["bytes"][kind])
        return (
            f"Memory bandwidth: the bus is busy {bus:.0%} of the time, most of all with {traffic}."
        )
    if layer["utilization"] >= _MOSTLY:
        return f"The array's size: the layer runs at {layer['utilization']:.0%} of its peak."
    if (vector := layer["vector_cycles"] / cycles) > max(computing, bus):
        return (
            f"The vector unit: it works in {vector:.0%} of the cycles; the bus is {bus:.0%} busy."
        )
    if shares[wait] > unfilled:
        return _WAITS[wait].format(share=f"{shares[wait]:.0%}") + f"; the bus is {bus:.0%} busy."
    if not layer["executed_macs"]:
        return f"Its pixels: they stream through the array in {computing:.0%} of the cycles."
    return (
        f"Its shape: the array computes in {computing:.0%} of the cycles, "
        f"but the layer fills only {layer['utilization'] / max(computing, 1e-9):.0%} of it."
    )


def _bus_cycles(layer: Layer, memory: Memory, bus_bits: int) -> float:
    moved, written = sum(layer["bytes"].values()), layer["bytes"]["outputs"]
    return max(moved / memory.bytes_per_cycle, max(moved - written, written) / (bus_bits // 8))
