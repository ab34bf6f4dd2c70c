import json
import random

import pytest

from freshspan.report import survey
from freshspan.report.text import report_lines
from freshspan.sources.files.reading import read_spans
from support.chat import calls, dialogue, llm_attributes, result, system, user
from support.replay import CAPTURES
from support.rig import Rig, wire_bytes
from support.stored import agent, bounded, conversation, reported, span

CHAT = [dialogue(turns, padding=300) for turns in range(1, 13)]
LONG_INSTRUCTIONS = [[system("Policy. " * 1000), *history[1:]] for history in CHAT]


def noise(seed, length):
    return random.Random(seed).randbytes(length // 2).hex()


def raw_call(messages, session):
    request = json.dumps({"messages": messages})
    return {"openinference.span.kind": "LLM", "session.id": session, "input.value": request}


def text_of(spans):
    return " ".join(" ".join(report_lines(reported(spans))).split())


def codes(spans):
    return [advice.code for advice in reported(spans).advice]


def test_each_window_is_the_size_that_bound_gives():
    spans = list(read_spans(CAPTURES / "openai-chat.otlp.jsonl.gz"))
    report = reported(spans)
    assert (report.spans, report.bounded, report.bytes) == (15, None, pytest.approx(wire_bytes(spans), 0.01))
    assert list(report.stock.windows) == ["turn", "delta", "lossy"]
    for window, size in report.stock.windows.items():
        assert size == pytest.approx(wire_bytes(bounded(spans, window=window)), 0.01)


def test_the_largest_attributes_are_those_that_remain():
    report = reported(
        [*conversation(CHAT), span({"openinference.span.kind": "TOOL", "page": "x" * 20_000}, 1)]
    )
    assert [(each.name, each.on) for each in report.largest_attributes[:3]] == [
        ("page", "tool and retrieval spans"),
        ("llm.input_messages.*", "model calls"),
        ("input.value", "model calls"),
    ]


def test_bounded_spans_give_the_actual_saving():
    spans = [*conversation(CHAT), span({"other": "span"}, 1)]
    stock, report = reported(spans), reported(bounded(spans))
    assert (report.bounded.spans, report.bounded.fresh, report.bounded.restorable) == (12, 1, 12)
    assert (report.bounded.original_bytes, report.bytes) == (stock.bytes, stock.stock.windows["turn"])
    assert (report.stock, report.advice) == (None, [])


def test_history_spans_count_as_stored_bytes_only():
    spans = conversation(CHAT[-1:])
    report = reported(bounded(spans, max_request_bytes=6000))
    assert report.spans > report.bounded.spans == report.bounded.restorable == report.model_calls == 1
    assert report.bytes > report.bounded.original_bytes == reported(spans).bytes


def test_a_lost_span_is_named():
    spans = bounded(conversation(CHAT))
    report = reported(spans[:9] + spans[10:])
    assert (report.bounded.spans, report.bounded.restorable) == (11, 9)
    assert report.bounded.incomplete[0].endswith("missing or damaged calls: 10")
    assert [advice.code for advice in report.advice] == ["missing_spans"]


def test_lossy_spans_are_told_from_lost_ones():
    report = reported(bounded(conversation(CHAT), window="lossy"))
    assert (report.bounded.restorable, report.bounded.lossy) == (1, 11)
    assert [advice.code for advice in report.advice] == ["lossy"]


def test_a_mix_of_stock_and_bounded_spans_gives_both_sections():
    report = reported(bounded(conversation(CHAT)) + conversation(CHAT, session="other"))
    assert (report.bounded.spans, report.stock.calls_with_history) == (12, 12)


def test_duplicates_count_once():
    spans = conversation(CHAT)
    report = reported(spans + spans[:5])
    assert (report.spans, report.duplicates, report.bytes) == (12, 5, reported(spans).bytes)


def test_spans_cut_at_the_limit_are_counted():
    report = reported(read_spans(CAPTURES / "openai-chat-default-limits-sdk139.otlp.jsonl.gz"))
    assert (report.cut_spans, report.waste.cache_breaks) == (29, [])
    assert "cut_spans" in [advice.code for advice in report.advice]


def test_with_no_dropped_count_128_attributes_mean_a_cut_unless_a_call_has_more():
    whole = llm_attributes(dialogue(40))
    full = span(dict(list(whole.items())[:128]), 1)
    assert reported([full]).cut_spans == 1
    assert reported([full, span(whole, 2)]).cut_spans == 0


def test_traces_with_nothing_to_fix_get_no_advice():
    assert codes(conversation(CHAT)) == []


def test_a_missing_session_is_advised_and_an_inherited_one_is_not():
    def one_agent_a_turn(session):
        agents = [agent(turn, turn + 0.9, session=session) for turn in range(len(CHAT))]
        return agents + [span(llm_attributes(CHAT[n]), n, parent=each) for n, each in enumerate(agents)]

    report = reported(one_agent_a_turn(None))
    assert report.advice[0].text.startswith("12 of 12 calls have no session id. 11 of them would be exported")
    assert codes(one_agent_a_turn("s")) == []


def test_delta_is_advised_when_instructions_dominate_and_only_until_it_is_used():
    spans = conversation(LONG_INSTRUCTIONS)
    assert codes(spans) == codes(bounded(spans)) == ["use_delta"]
    assert codes(bounded(spans, window="delta")) == []


def test_delta_is_not_advised_where_it_gains_nothing():
    def call(number, history):
        messages = [system(noise(number, 8000)), *history[1:]]
        return span(raw_call(messages, "s"), number)

    spans = [call(*pair) for pair in enumerate(CHAT)]
    assert codes(spans) == codes(bounded(spans)) == ["cache_breaks"]


def test_delta_is_advised_for_long_turns():
    steps = [message for n in range(20) for message in (calls(f"c{n}"), result(f"c{n}", f"{n} " * 300))]
    assert codes(conversation([[user("q"), *steps[:end]] for end in range(0, 40, 2)])) == ["long_turns"]


@pytest.mark.parametrize(
    ("spans", "code"),
    [
        (conversation([dialogue(1, topic) for topic in "abc"]), "little_to_save"),
        ([span({"gen_ai.operation.name": "chat"}, 1)], "no_messages"),
        ([span({"db.system": "sqlite"}, 1)], "no_calls"),
    ],
)
def test_it_says_why_there_is_nothing_to_save(spans, code):
    assert codes(spans) == [code]


def test_a_session_is_not_advised_for_calls_that_are_no_conversation():
    spans = [span(llm_attributes(dialogue(1, noise(n, 900))), n, trace_id=n + 1) for n in range(12)]
    report = reported(spans)
    assert report.stock.calls_without_session == 12
    assert "no_session" not in [advice.code for advice in report.advice]


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_the_live_forecast_is_what_a_pipeline_with_catch_ups_exports(window):
    live = Rig(window=window)
    for turns in range(1, 27):
        live.call(dialogue(turns, padding=300), session="s")
    report = reported(live.stock.delivered)
    assert report.live_windows[window] == pytest.approx(wire_bytes(live.spans), 0.01)
    assert report.live_windows[window] > 1.2 * report.stock.windows[window]


def test_repeats_that_freshspan_leaves_are_measured_and_named():
    def with_pages(seed_of):
        calls = [span(raw_call([user(f"q{n}")], f"s{n}"), n) for n in range(20)]
        return calls + [span({"http.body": noise(seed_of(n), 9000)}, n, name="GET /page") for n in range(20)]

    same, different = with_pages(lambda n: 0), with_pages(lambda n: n)
    assert reported(same).compression > 15 > 3 > reported(different).compression
    assert "does repeat" in text_of(same)
    assert "does repeat" not in text_of(different)
    assert "GET /page (most in http.body)" in text_of(same)
    assert "GET /page (most in http.body)" in text_of(bounded(conversation(CHAT) + same))


def test_the_instrumentor_is_not_blamed_for_prompts_that_are_no_list():
    spans = [span({"openinference.span.kind": "LLM", "llm.prompts": [noise(n, 900)]}, n) for n in range(3)]
    report = reported(spans)
    assert (report.waste.calls, report.stock.calls_with_history) == (3, 0)
    assert codes(spans) == ["little_to_save"]


def test_a_sample_gives_nearly_the_same_figures_and_says_so(monkeypatch):
    spans = conversation([dialogue(turns, "long", padding=300) for turns in range(1, 41)], session="long")
    for number in range(60):
        histories = [dialogue(turns, f"t{number}", padding=300) for turns in range(1, 3 + number % 5)]
        spans += conversation(histories, session=f"s{number}")
    exact = reported(spans)
    assert "estimated" not in " ".join(report_lines(exact))

    monkeypatch.setattr(survey, "_FOR_TURN", 1_000_000)
    monkeypatch.setattr(survey, "_FOR_OTHERS", 600_000)
    sampled = reported(spans)
    assert sampled.sampled_spans["others"] < sampled.sampled_spans["turn"] < 0.6 * len(spans)
    assert "estimated, from" in " ".join(report_lines(sampled))
    assert (sampled.bytes, sampled.model_calls, sampled.waste) == (
        exact.bytes,
        exact.model_calls,
        exact.waste,
    )
    assert sampled.stock.windows == pytest.approx(exact.stock.windows, 0.1)
    assert sampled.live_windows == pytest.approx(exact.live_windows, 0.1)
    assert sampled.stock.calls_with_history == pytest.approx(exact.stock.calls_with_history, 0.1)
