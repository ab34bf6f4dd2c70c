import json

import pytest

from freshspan.database import bounding
from freshspan.spans import Event
from support.chat import dialogue, llm_attributes
from support.phoenix_tables import (
    DAY,
    HOUR,
    SECOND,
    ago,
    as_sent_bounded,
    chat,
    figures,
    hex_of,
    span_at,
    start_of,
)

DELTA = ("--window", "delta")


def ours(tables, spans, name):
    return [tables.attributes(span).get("freshspan", {}).get(name) for span in spans]


def assert_restores(tables, original):
    assert tables.contents() != original
    tables.run("restore")
    assert tables.contents() == original


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_only_the_content_changes_and_it_comes_back(tables, window):
    spans = chat("a", calls=8) + chat("b", calls=8)
    tables.add(spans)
    original, others = tables.contents(), tables.all_but_contents()
    output = tables.run("bound", "--window", window)
    assert output.startswith("Bounded 16 spans in 2 conversations: 248.3 kB to ")
    assert "x smaller" in output and "VACUUM" in output
    assert len(str(tables.contents())) < 0.5 * len(str(original))
    assert tables.all_but_contents() == others
    assert_restores(tables, original)


def test_a_second_run_changes_nothing(tables):
    tables.add(chat("a"))
    tables.run("bound")
    once = tables.contents()
    assert tables.run("bound", *DELTA) == "Bounded no spans.\nSkipped 4 spans: already bounded.\n"
    assert tables.contents() == once


def test_a_dry_run_gives_the_same_figures_and_writes_nothing(tables):
    tables.add(chat("a") + chat("live", age=60 * SECOND) + as_sent_bounded(chat("b")))
    for command in ("bound", "restore"):
        before = tables.contents()
        forecast = tables.run(command, "--dry-run")
        assert forecast.startswith(f"Would {command} ") and forecast.endswith("nothing was written.\n")
        assert tables.contents() == before
        assert figures(tables.run(command) + "more\n")[: len(figures(forecast))] == figures(forecast)


def test_calls_with_no_session_continue_each_other_across_traces(tables):
    one, other = chat(None, topic="one"), chat(None, age=DAY - 5 * SECOND, topic="other")
    tables.add(one + other)
    original = tables.contents()
    assert "8 spans in 2 conversations" in tables.run("bound", *DELTA)
    assert ours(tables, one, "call") == ours(tables, other, "call") == [1, 2, 3, 4]
    assert_restores(tables, original)


def test_nothing_crosses_a_project_a_session_or_a_user(tables):
    same = {"topic": "same", "calls": 3}
    conversations = [
        chat("a", user_id="ann", **same),
        chat("a", user_id="bob", **same),
        chat("b", user_id="ann", **same),
        chat("a", user_id="ann", **same),
    ]
    for number, spans in enumerate(conversations):
        tables.add(spans, project="other" if number == 3 else "default")
    tables.run("bound", *DELTA)
    pools = [set(ours(tables, spans, "pool")) for spans in conversations]
    assert [len(each - {None}) for each in pools] == [1, 1, 1, 1]
    assert len(set.union(*pools)) == 4


def test_a_session_and_a_mark_on_the_parent_reach_its_calls(tables):
    began = ago(DAY)
    mark = Event("Compaction", {}, began + 25 * SECOND)
    attributes = {"openinference.span.kind": "AGENT", "langfuse.session.id": "s"}
    first = span_at(began, attributes, events=[mark], seconds=60)
    second = span_at(began + 61 * SECOND, attributes, seconds=60)
    calls = [
        span_at(
            began + turn * 10 * SECOND + SECOND, llm_attributes(dialogue(turn, padding=2000)), parent=parent
        )
        for turn, parent in enumerate([first] * 5 + [second] * 2, 1)
    ]
    tables.add([*calls, first, second])
    tables.run("bound", *DELTA)
    assert ours(tables, calls, "call") == [1, 2, 1, 2, 3, 4, 5]


def test_a_selection_is_not_widened(tables):
    spans, elsewhere = chat("a", age=DAY + 35 * SECOND, calls=12), chat("b", age=2 * DAY)
    tables.add(spans)
    tables.add(elsewhere, project="other")
    original = tables.contents()
    since, until = (start_of(spans[at]) for at in (2, 6))
    tables.run("bound", *DELTA, "--project", "default", "--since", since, "--until", until)
    assert (tables.bounded(spans), tables.bounded(elsewhere)) == ("..bbbb......", "....")
    # The next night's run begins a conversation of its own.
    tables.run("bound", *DELTA, "--since", until)
    assert ours(tables, spans, "call")[2:] == [1, 2, 3, 4, 1, 2, 3, 4, 5, 6]
    assert_restores(tables, original)


@pytest.mark.parametrize("key", ["session.id", "langfuse.session.id"])
def test_a_session_that_was_active_in_the_last_hour_is_skipped_whatever_is_selected(tables, key):
    live, idle = (
        chat(None, topic="x", extra={key: "live"}),
        chat(None, 2 * HOUR, topic="y", extra={key: "idle"}),
    )
    tables.add(live + idle)
    tables.add([span_at(ago(HOUR // 2), {key: "live"})], project="other")
    output = tables.run("bound", "--until", "90m")
    assert "Skipped 1 conversation (4 spans): active in the last hour." in output
    assert (tables.bounded(live), tables.bounded(idle)) == ("....", "bbbb")


def test_an_active_conversation_with_no_session_is_skipped(tables):
    tables.add(spans := chat(None, age=600 * SECOND, topic="x"))
    assert "Skipped 1 conversation (4 spans): active" in tables.run("bound")
    assert tables.bounded(spans) == "...."


def test_what_would_grow_stays_as_it_is(tables):
    tables.add([span_at(ago(DAY), llm_attributes(dialogue(1), session="a")), span_at(ago(DAY), {"db": "x"})])
    original = tables.contents()
    assert tables.run("bound") == "Bounded no spans.\nSkipped 2 spans: would not get smaller.\n"
    assert tables.contents() == original


@pytest.mark.parametrize(
    "odd",
    [
        {"metadata": {}},
        {"metadata": {"z": None, "a.b": {}, "list": [1, {"x": []}], "big": 2**63, "one": 1.0, "yes": True}},
        {"metadata": "no JSON", "metadata.tier": "gold"},
        {"metadata": [1, 2]},
        {"tags": {"0": "a", "1": "b"}, "empty": [], "": {"": "blank"}, "text": "é\U0001f600\u2028"},
        {"tool": {"parameters": {"query": None, "deep": [[{"b": 1, "a": 2}]]}}},
    ],
    ids=lambda odd: json.dumps(odd)[:30],
)
def test_what_flat_attributes_cannot_show_survives(tables, odd):
    tables.add(spans := chat("a"))
    for span in spans:
        tables.set_attributes(span, tables.attributes(span) | odd)
    original = tables.contents()
    tables.run("bound", *DELTA)
    assert tables.bounded(spans) == "bbbb"
    assert_restores(tables, original)


def test_a_span_that_would_not_come_back_exactly_stays_whole_and_none_relies_on_it(tables):
    tables.add(spans := chat("a", calls=6))
    attributes = tables.attributes(spans[2])
    # Flat attributes cannot hold a null, so a message that is left out would come back without it.
    attributes["llm"]["input_messages"][1]["message"]["name"] = None
    tables.set_attributes(spans[2], attributes)
    original = tables.contents()
    assert "Skipped 1 span: would not restore to exactly what is stored." in tables.run("bound", *DELTA)
    assert tables.bounded(spans) == "bb.bbb"
    assert_restores(tables, original)


def test_rows_that_cannot_be_read_are_counted_and_the_rest_is_bounded(tables):
    tables.add(spans := chat("a", calls=6))
    tables.execute("UPDATE spans SET span_id = 'not hex' WHERE span_id = :id", id=hex_of(spans[1]))
    tables.execute("UPDATE spans SET events = '[{}]' WHERE span_id = :id", id=hex_of(spans[2]))
    original = tables.contents()
    output = tables.run("bound", *DELTA)
    assert "Bounded 4 spans" in output and "Skipped 2 spans: deleted meanwhile, or with ids or JSON" in output
    assert_restores(tables, original)


def test_gen_ai_rows_from_a_phoenix_that_derived_nothing_gain_nothing_derived(tables):
    def attributes(turns):
        history = dialogue(turns, padding=900)
        messages = [
            {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in history
        ]
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(messages),
            "session.id": "a",
        }

    tables.add(spans := [span_at(ago(DAY) + turns * SECOND, attributes(turns)) for turns in range(1, 5)])
    original = tables.contents()
    tables.run("bound", *DELTA)
    assert tables.bounded(spans) == "bbbb"
    assert "llm" not in tables.attributes(spans[-1])
    assert_restores(tables, original)


def test_messages_in_events_are_bounded_too(tables):
    def call(turns):
        start = ago(DAY) + turns * SECOND
        events = [
            Event(f"gen_ai.{message['role']}.message", {"content": message["content"]}, start + at * 1000)
            for at, message in enumerate(dialogue(turns, padding=900))
        ]
        return span_at(start, {"gen_ai.operation.name": "chat", "session.id": "a"}, events=events)

    tables.add(spans := [call(turns) for turns in range(1, 6)])
    original = tables.contents()
    tables.run("bound", *DELTA)
    assert len(json.loads(tables.contents()[hex_of(spans[-1])])[1]) < 4
    assert_restores(tables, original)


def test_a_call_of_any_size_gets_no_history_spans(sqlite, monkeypatch):
    monkeypatch.setenv("FRESHSPAN_MAX_REQUEST_BYTES", "3000")
    sqlite.add(spans := chat("a", calls=6)[3:])
    sqlite.run("bound")
    assert (len(sqlite.contents()), sqlite.bounded(spans)) == (3, "bbb")


def test_endless_traffic_is_bounded_a_part_at_a_time(tables, monkeypatch):
    monkeypatch.setattr(bounding, "_SPANS_A_REPLAY", 4)
    tables.add(spans := chat("everyone", calls=10))
    original = tables.contents()
    tables.run("bound", *DELTA)
    assert ours(tables, spans, "call") == [1, 2, 3, 4, 1, 2, 3, 4, 1, 2]
    assert_restores(tables, original)
