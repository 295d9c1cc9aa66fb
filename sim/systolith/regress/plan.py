"""The test plan: what must be verified, by which tests, and which bins show that it happened."""

import ast
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from systolith.regress.bins import BINS
from systolith.regress.checks import TESTS
from systolith.regress.pytest_suite import CHECKOUT
from systolith.regress.suite import Verdict
from systolith.regress.suites import PYTEST_FILES

PLAN = Path(__file__).with_name("plan.toml")


class Point(NamedTuple):
    name: str
    goal: str
    tests: Sequence[str] = ()
    """Seeded tests by name, and pytest's as `file` or `file::function`."""
    bins: Sequence[str] = ()
    """Names, in which `*` stands for anything."""


def read_plan(path: Path = PLAN) -> list[Point]:
    return [Point(**point) for point in tomllib.loads(path.read_text(encoding="utf-8"))["point"]]


def problems(path: Path = PLAN) -> Iterator[str]:
    """Every point needs a test, every name a suite, and every test and bin a point."""
    points = read_plan(path)
    for point in points:
        if not point.tests:
            yield f"the point {point.name!r} has no test"
        unknown = [test for test in point.tests if not _is_run(test)]
        unknown += [pattern for pattern in point.bins if not _bins([pattern])]
        yield from (
            f"the point {point.name!r} names {name}, which is in no suite" for name in unknown
        )
    planned = {name for point in points for name in (*point.tests, *_bins(point.bins))}
    yield from (f"no point names {name}" for name in (*TESTS, *BINS) if name not in planned)


def outcome(verdicts: Sequence[Verdict], hits: Mapping[str, int]) -> list[dict[str, Any]]:
    """A point has passed if each of its tests has, and each of its bins was reached."""
    statuses: dict[str, set[str]] = {}
    for verdict in verdicts:
        test = verdict.name.partition("[")[0]
        for name in (test, test.partition("::")[0]):
            statuses.setdefault(name, set()).add(verdict.status)

    def judge(point: Point) -> dict[str, Any]:
        found = [statuses.get(test, set()) for test in point.tests]
        empty = [name for name in _bins(point.bins) if not hits.get(name)]
        status = "passed" if all("passed" in own for own in found) and not empty else "incomplete"
        status = "failed" if any("failed" in own for own in found) else status
        return {**point._asdict(), "status": status, "empty_bins": empty}

    return [*map(judge, read_plan())]


def _bins(patterns: Sequence[str]) -> list[str]:
    return [name for name in BINS if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _is_run(test: str) -> bool:
    file, _, function = test.partition("::")
    if not file.endswith(".py"):
        return test in TESTS
    if not (CHECKOUT / "tests").is_dir():
        return True  # An installed package cannot tell, and reports these tests as skipped.
    if file not in PYTEST_FILES:
        return False
    body = ast.parse((CHECKOUT / file).read_bytes()).body
    names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
    return function in names if function else any(name.startswith("test_") for name in names)
