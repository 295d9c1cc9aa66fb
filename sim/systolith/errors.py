"""What can go wrong in a run, and the exit status that each kind gets."""

from systolith_model.errors import InputError, ToolError

__all__ = ["HardwareError", "InputError", "ToolError", "exit_status"]


class HardwareError(Exception):
    """The RTL misbehaved: it broke a bus rule, hung or faulted."""


def exit_status(error: HardwareError | InputError | ToolError) -> int:
    """The status with which the command line ends after `error`."""
    if isinstance(error, HardwareError):
        return 1
    return 2 if isinstance(error, InputError) else 3
