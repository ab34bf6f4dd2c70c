import time
from datetime import date, datetime, timedelta, timezone

import pytest

from freshspan.sdk.spans import view
from freshspan.sources.selection import Selection
from freshspan.spans import Span
from support.fleet import SHARING, play_sessions
from support.rig import Rig

MARCH = 1_772_323_200 * 10**9
HOUR = 3600 * 10**9


@pytest.fixture
def two_hours_east(monkeypatch):
    if not hasattr(time, "tzset"):
        pytest.skip("the time zone cannot be set here")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("given", "hours"),
    [
        ("2026-03-01", -2),
        (date(2026, 3, 1), -2),
        ("2026-03-01T09:00", 7),
        (" 2026-03-01 09:00:00 ", 7),
        (datetime(2026, 3, 1, 9), 7),
        ("2026-03-01t09:00z", 9),
        ("2026-03-01T09:00:00.000-01:00", 10),
        (datetime(2026, 3, 1, 9, tzinfo=timezone.utc), 9),
    ],
)
def test_a_time_is_local_unless_it_has_a_zone(given, hours, two_hours_east):
    assert Selection.of(since=given).since == Selection.of(until=given).until == MARCH + hours * HOUR


@pytest.mark.parametrize(
    ("given", "hours"), [("7d", 168), ("1.5h", 1.5), ("90m", 1.5), ("2w", 336), (timedelta(hours=3), 3)]
)
def test_an_age(given, hours, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: MARCH)
    assert Selection.of(since=given).since == MARCH - int(hours * HOUR)


@pytest.mark.parametrize(
    "given", ["", "7", "-7d", "1M", "01/02/2026", "2026-13-01", "yesterday", "9" * 30 + "d"]
)
def test_what_is_no_time_is_refused(given):
    with pytest.raises(ValueError, match="is not a date"):
        Selection.of(since=given)


def test_a_range_that_holds_nothing_is_refused():
    with pytest.raises(ValueError, match="start of that day"):
        Selection.of(since="2026-03-01", until="2026-03-01")


def test_a_session_that_mlflow_wrote_as_json():
    spans = [
        Span("call", 1, n, 0, 1, 2, {"mlflow.trace.session": s}) for n, s in enumerate(['"a"', '"b"'], 1)
    ]
    assert Selection.of(session="b").pick(spans, "here").keys == {(1, 2, 1)}


def test_a_selection_needs_the_holders_of_its_conversation():
    spans = list(map(view, play_sessions(Rig(**SHARING), 5)))
    picked = Selection.of(span=f"{spans[-1].span_id:016x}").pick(spans, "the spans")
    assert [at for at, span in enumerate(spans) if picked.needs(span)] == [0, 2, 4, 8, 9]
