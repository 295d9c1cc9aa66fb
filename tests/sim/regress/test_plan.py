import pytest

from systolith.regress import plan
from systolith.regress.suite import Verdict


def test_the_plan_is_sound():
    assert list(plan.problems()) == []


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ("", "the point 'new' has no test"),
        ("tests = ['streams.absent']", "streams.absent, which is in no suite"),
        ("tests = ['tests/absent.py']", "tests/absent.py, which is in no suite"),
        ("tests = ['tests/test_floors.py']", "tests/test_floors.py, which is in no suite"),
        ("tests = ['tests/hw/test_isa.py::test_x']", "test_x, which is in no suite"),
        ("tests = ['streams.random']\nbins = ['absent.*']", "absent.*, which is in no suite"),
    ],
)
def test_a_point_needs_tests_and_bins_that_exist(tmp_path, fields, problem):
    point = f"\n[[point]]\nname = 'new'\ngoal = 'None.'\n{fields}\n"
    (file := tmp_path / "plan.toml").write_text(plan.PLAN.read_text() + point)
    (found,) = plan.problems(file)
    assert found.endswith(problem)


def test_a_test_or_a_bin_needs_a_point(tmp_path):
    text = (
        plan.PLAN.read_text().replace('"streams.rate", ', "").replace('"wrap.*"', '"wrap.counts"')
    )
    (file := tmp_path / "plan.toml").write_text(text)
    assert [*plan.problems(file)] == [
        "no point names streams.rate",
        "no point names wrap.positions",
    ]


@pytest.mark.parametrize(
    ("statuses", "hits", "expected"),
    [
        (["passed"], 1, "passed"),
        (["passed"], 0, "incomplete"),
        (["skipped"], 1, "incomplete"),
        ([], 1, "incomplete"),
        (["passed", "failed"], 1, "failed"),
    ],
)
def test_a_point_passes_only_with_its_tests_and_bins(statuses, hits, expected):
    verdicts = [Verdict("faults.illegal[blank]", status) for status in statuses]
    points = plan.outcome(verdicts, {"fault.illegal_command": hits})
    assert next(p["status"] for p in points if p["name"] == "illegal commands") == expected
