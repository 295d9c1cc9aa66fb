"""What a suite is: a source of tasks, each of which gives a verdict on one or more cases."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from systolith.cosim import Design
from systolith_hw.config import Config

Status = Literal["passed", "failed", "skipped"]


class Verdict(NamedTuple):
    """`name` is the test's, as the test plan has it, and then any parameters in brackets."""

    name: str
    status: Status
    seconds: float = 0.0
    message: str = ""
    replay: dict[str, Any] | None = None
    """For a failure, the contents of a file for `--replay`."""


@dataclass
class Findings:
    """What one task found."""

    verdicts: list[Verdict] = field(default_factory=list)
    bins: dict[str, int] = field(default_factory=dict)
    """The hits of each functional bin."""
    points: str = "0"
    """In hexadecimal, a bit for each point of code coverage that was reached."""
    cycles: int = 0


class Task(NamedTuple):
    """`name` says all that the findings depend on, so that an interrupted run can resume.

    `run` must pickle: a module's function, or a `partial` of one.
    """

    name: str
    run: Callable[[], Findings]


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int
    seeds: int
    configs: tuple[Config, ...]
    simulators: tuple[str, ...]
    coverage: bool
    """Whether the smallest configuration runs on a build that measures it."""
    verilog: Design | None = None
    """The user's own design of the one configuration."""
    tests: tuple[str, ...] = ()
    """If any, the seeded suites run only these."""


@dataclass(frozen=True, kw_only=True)
class Suite:
    tasks: Callable[[Settings], Iterable[Task]]
    missing: Callable[[], str | None] = lambda: None
    """Why the suite cannot run in this installation, if it cannot. It is then skipped."""
