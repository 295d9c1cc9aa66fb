import sys
from types import SimpleNamespace

import pytest

from systolith import progress


@pytest.mark.parametrize("build_seconds", [1, 100])
def test_a_log_gets_the_time_left_now_and_then(monkeypatch, capsys, build_seconds):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0
    with progress.show_progress("Simulating", 4000, "cycles", enabled=True) as show:
        for seconds, done in (0, 100), (1, 130), (30, 1000), (31, 1100):
            now = build_seconds + seconds
            show(done)
    assert capsys.readouterr() == ("", "Simulating: 1,000 of about 4,000 cycles, 100 s left\n")


def test_a_run_that_is_overdue_promises_no_end(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with progress.show_progress("Simulating", 400, "cycles", enabled=True) as show:
        show(100)
        show(50_000)
    assert capsys.readouterr().err == "Simulating: 50,000 of about 400 cycles, more than expected\n"


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.show_progress("Simulating", 4000, "cycles", enabled=True) as show:
        show(1000)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(words in err for words in ("25%", "1,000 cycles", "left"))
