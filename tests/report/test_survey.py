import pytest

from freshspan.sources.files import read_spans
from support.chat import calls, dialogue, llm_attributes, result, system, user
from support.replay import CAPTURES
from support.rig import wire_bytes
from support.stored import agent, bounded, conversation, reported, span

CHAT = [dialogue(turns, padding=300) for turns in range(1, 13)]
LONG_INSTRUCTIONS = [[system("Policy. " * 1000), *history[1:]] for history in CHAT]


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


def test_delta_is_not_advised_for_instructions_that_change_on_every_call():
    spans = conversation(
        [[system(f"{n} {h[0]['content']}"), *h[1:]] for n, h in enumerate(LONG_INSTRUCTIONS)]
    )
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
