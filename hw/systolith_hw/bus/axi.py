"""The accelerator's two bus ports, with AXI's own signal names."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systolith_hw.config import BUS_BYTES

INCREMENTING = 0b01
NORMAL_BUFFERABLE = 0b0011
"""AxCACHE: an interconnect may buffer and resize the bursts. AxPROT is 0: plain, secure data."""
REGISTER_ADDRESS_BITS = 8


def _channel(prefix: str, flow: wiring.Flow, **payload: int) -> dict[str, wiring.Member]:
    members = {f"{prefix}{name}": flow(width) for name, width in payload.items()}
    return {**members, f"{prefix}valid": flow(1), f"{prefix}ready": flow.flip()(1)}


def read_signature(bits: int) -> wiring.Signature:
    """The read half of an AXI4 master that uses one ID."""
    return wiring.Signature(
        _channel("ar", Out, addr=32, len=8, size=3, burst=2, cache=4, prot=3)
        | _channel("r", In, data=bits, resp=2, last=1)
    )


def write_signature(bits: int) -> wiring.Signature:
    """Its write half."""
    return wiring.Signature(
        _channel("aw", Out, addr=32, len=8, size=3, burst=2, cache=4, prot=3)
        | _channel("w", Out, data=bits, strb=bits // 8, last=1)
        | _channel("b", In, resp=2)
    )


def id_signature(bits: int) -> wiring.Signature:
    """Its ID signals. With 0 bits, there are none."""
    flows = {"arid": Out, "rid": In, "awid": Out, "bid": In}
    return wiring.Signature({name: flow(bits) for name, flow in flows.items() if bits})


READ, WRITE = read_signature(8 * BUS_BYTES), write_signature(8 * BUS_BYTES)
"""The master as it is inside the design, where a transfer is a whole beat."""

LITE = wiring.Signature(
    _channel("aw", Out, addr=REGISTER_ADDRESS_BITS)
    | _channel("w", Out, data=32, strb=4)
    | _channel("b", In, resp=2)
    | _channel("ar", Out, addr=REGISTER_ADDRESS_BITS)
    | _channel("r", In, data=32, resp=2)
)
"""An AXI4-Lite master."""
