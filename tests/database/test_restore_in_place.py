import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshspan.database import job
from freshspan.database.ordering import borrowers_first
from freshspan.restoring import holders_of, is_history_span
from support.chat import tool
from support.phoenix_tables import (
    DAY,
    HOUR,
    SECOND,
    Tables,
    ago,
    as_sent_bounded,
    chat,
    hex_of,
    span_at,
    start_of,
)


@pytest.fixture
def whole(tmp_path):
    """The contents of these spans' rows, had they never been bounded."""

    def contents(spans):
        twin = Tables(f"sqlite:///{tmp_path}/twin.db").create()
        twin.add(spans)
        return twin.contents()

    return contents


def delete(tables, span):
    tables.execute("DELETE FROM spans WHERE span_id = :id", id=hex_of(span))


def test_spans_that_were_sent_bounded_become_whole(tables, whole):
    spans = chat("a") + chat("b", extra={"metadata": '{"tier": "gold"}'})
    tables.add(as_sent_bounded(spans))
    assert tables.run("restore").startswith("Restored 8 spans in 2 conversations: ")
    assert tables.contents() == whole(spans)
    assert tables.run("restore") == "Restored no spans.\n"


def test_a_selection_is_widened_to_whole_conversations_in_any_project(tables):
    meant, earlier, elsewhere = chat("a"), chat("b", age=2 * DAY), chat("c")
    sent = as_sent_bounded(meant)
    # As after a transfer of the first trace.
    tables.add(sent[:1] + as_sent_bounded(elsewhere), project="other")
    tables.add(sent[1:] + as_sent_bounded(earlier))
    tables.run("restore", "--project", "default", "--since", start_of(meant[-1]))
    assert list(map(tables.bounded, (meant, earlier, elsewhere))) == ["....", "bbbb", "bbbb"]


@pytest.mark.parametrize("key", ["session.id", "langfuse.session.id"])
def test_a_session_that_was_active_in_the_last_hour_is_skipped(tables, key):
    live, idle = (chat(None, 2 * HOUR, topic=name, extra={key: name}) for name in ("live", "idle"))
    tables.add([*as_sent_bounded(live + idle), span_at(ago(HOUR // 2), {key: "live"})])
    assert "Skipped 1 conversation (4 spans): active in the last hour." in tables.run("restore")
    assert (tables.bounded(live), tables.bounded(idle)) == ("bbbb", "....")


@pytest.mark.servers
@pytest.mark.parametrize("command", ["bound", "restore"])
def test_a_conversation_that_begins_during_the_run_is_active(postgres, monkeypatch, command):
    spans, look = chat("new", age=60 * SECOND), job.RecentActivity
    postgres.add([])

    def look_and_then_add(reader):
        activity = look(reader)
        postgres.add(spans if command == "bound" else as_sent_bounded(spans))
        return activity

    monkeypatch.setattr(job, "RecentActivity", look_and_then_add)
    assert "no spans.\nSkipped 1 conversation (4 spans): active" in postgres.run(command)


def test_an_incomplete_conversation_is_skipped_unless_partial(tables):
    broken, sound = chat("a", calls=5), chat("b")
    tables.add(as_sent_bounded(broken + sound))
    delete(tables, broken.pop(1))
    output = tables.run("restore", status=1)
    assert "Skipped 1 conversation (4 spans): incomplete; --partial" in output
    assert f"  span {hex_of(broken[1])} (call 3 of" in output
    assert (tables.bounded(broken), tables.bounded(sound)) == ("bbbb", "....")

    assert "flagged with freshspan.missing: 3 spans." in tables.run("restore", "--partial")
    assert tables.bounded(broken) == "...."
    assert "freshspan" not in tables.attributes(broken[0])
    assert tables.attributes(broken[-1])["freshspan"]["missing"] > 0
    assert "missing]" in str(tables.attributes(broken[-1])["llm"]["input_messages"])
    # They must not pass for whole afterwards.
    tables.run("bound", "--window", "delta")
    assert tables.bounded(broken[1:]) == "..."


def test_lossy_spans_are_incomplete(tables):
    tables.add(as_sent_bounded(spans := chat("a"), window="lossy"))
    assert "incomplete" in tables.run("restore", status=1)
    tables.run("restore", "--partial")
    assert tables.attributes(spans[-1])["freshspan"]["missing"] == 6


def test_history_spans_are_removed_once_their_calls_are_whole(tables, whole):
    spans = chat("a", calls=9)[6:]
    sent = as_sent_bounded(spans, max_request_bytes=6000)
    history = list(filter(is_history_span, sent))
    tables.add(sent)
    assert len(history) > 1
    assert f"Removed {len(history)} freshspan.history spans." in tables.run("restore")
    assert tables.contents() == whole(spans)


def test_history_spans_stay_if_no_call_has_taken_what_they_carry(tables):
    sent = as_sent_bounded(chat("a", calls=7)[6:], max_request_bytes=6000)
    tables.add(filter(is_history_span, sent))
    before = tables.contents()
    tables.run("restore", "--partial")
    assert tables.contents() == before != {}


def fleet(age=DAY):
    """Six sessions with the same tools, whole and as sent. The first three hold the tools for the others."""
    tools = [tool(f"tool_{number}" * 20) for number in range(5)]
    sessions = [chat(f"s{n}", age - n * 50 * SECOND, 2, tools=tools, user_id=f"u{n}") for n in range(6)]
    sent = as_sent_bounded([span for each in sessions for span in each], share_within="service")
    assert [bool(holders_of(span)) for span in sent[::2]] == [False] * 3 + [True] * 3
    return sessions, sent


def test_holders_are_restored_last(tables, whole, monkeypatch):
    sessions, sent = fleet()
    tables.add(sent)
    last_rowids, commit = [], job.commit

    def note_and_commit(connection, changes):
        last_rowids.append(max(changes.updated))
        return commit(connection, changes)

    monkeypatch.setattr(job, "commit", note_and_commit)
    tables.run("restore")
    assert sorted(last_rowids[:3]) == [8, 10, 12]
    assert tables.contents() == whole([span for each in sessions for span in each])


def test_a_borrower_can_be_restored_without_its_holders_being_changed(tables, whole):
    sessions, sent = fleet()
    tables.add(sent)
    tables.run("restore", "--since", start_of(sessions[5][0]))
    assert list(map(tables.bounded, sessions)) == ["bb"] * 5 + [".."]
    assert whole(sessions[5]).items() <= tables.contents().items()


@pytest.mark.parametrize("why", ["not selected", "active", "incomplete"])
def test_holders_stay_while_a_bounded_span_relies_on_them(tables, why):
    sessions, sent = fleet()
    tables.add(sent)
    arguments = ["--until", start_of(sessions[5][0])] if why == "not selected" else []
    if why == "active":
        tables.add([span_at(ago(60 * SECOND), {"session.id": "s5"})])
    if why == "incomplete":
        attributes = tables.attributes(sessions[5][1])
        attributes["freshspan"]["layout"] = "3:damaged"
        tables.set_attributes(sessions[5][1], attributes)
    output = tables.run("restore", *arguments, status=int(why == "incomplete"))
    assert "Skipped 3 conversations (6 spans): holding instructions or tools" in output
    assert list(map(tables.bounded, sessions)) == ["bb"] * 3 + [".."] * 2 + ["bb"]


def test_one_holder_is_enough(tables, whole):
    sessions, sent = fleet()
    tables.add(sent[4:])
    tables.run("restore")
    assert tables.contents() == whole([span for each in sessions[2:] for span in each])


def test_conversations_that_hold_for_each_other_share_a_step():
    relies_on = {"a": {"b"}, "b": {"c"}, "c": {"d", "e"}, "d": {"b", "c"}, "e": set()}
    assert list(map(sorted, borrowers_first(relies_on))) == [["a"], ["b", "c", "d"], ["e"]]


@given(st.fixed_dictionaries({key: st.sets(st.sampled_from("abcdefg"), max_size=2) for key in "abcdefg"}))
def test_no_conversation_comes_after_one_that_it_relies_on(relies_on):
    steps = list(borrowers_first(relies_on))
    assert sorted(key for step in steps for key in step) == list("abcdefg")
    step_of = {key: number for number, step in enumerate(steps) for key in step}
    assert all(step_of[key] <= step_of[other] for key, others in relies_on.items() for other in others)
