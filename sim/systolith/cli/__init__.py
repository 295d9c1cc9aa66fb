"""The command line. Each command is the `command` of a module here, imported when it is used."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import FrameType

import click

from systolith.errors import HardwareError, InputError, ToolError, exit_status

COMMANDS = (
    "run",
    "generate",
    "layer",
    "eval",
    "inspect",
    "compare",
    "sweep",
    "examples",
    "export",
    "synth",
    "soc",
    "regress",
    "mutate",
    "setup",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="systolith")
def systolith() -> None:
    """Run neural-network graphs on the RTL of a systolic int4 x int8 accelerator.

    Exit status: 0 done, 1 the RTL and the golden model differ, 2 bad input or usage, 3 a tool is
    missing or failed.
    """


def invoke(arguments: Sequence[str]) -> int:
    """Runs one command, and gives its exit status. A command may return one."""
    # Left to Python, an exception would end with status 1, which says that the RTL is wrong.
    try:
        try:
            return _dispatch(arguments)
        finally:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        with suppress(OSError):  # It may be standard error itself that is on a full disk.
            _fail(error, 3)
        return 3


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` must go on working.
            signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = invoke(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # `invoke` has met this already, and Python would change the status for it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        # Not click's `main`, which ends with status 1 after Ctrl-C or a closed pipe.
        with systolith.make_context("systolith", list(arguments), obj=arguments) as context:
            return int(systolith.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return 2
    except (HardwareError, InputError, ToolError) as error:
        return _fail(error, exit_status(error))
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except MemoryError:
        return _fail("out of memory", 3)
    except OSError:
        raise
    except Exception:
        traceback.print_exc()
        return _fail("Systolith itself failed; please report the lines above", 3)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Unwinds the stack, so that partial files are removed."""
    sys.exit(128 + number)


def _fail(error: object, status: int) -> int:
    from systolith.report.text import printable

    click.echo("\n".join(map(printable, f"error: {error}".split("\n"))), err=True)
    return status
