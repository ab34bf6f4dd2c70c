"""The best set-up, with which a report opens."""

import io
import json
import random

import pytest

from freshspan.report import set_ups, survey
from freshspan.report.text import report_lines
from freshspan.sources.files.formats import read_stream
from freshspan.sources.sdk_spans import readable
from support.chat import dialogue, flat, llm_attributes, system
from support.rig import Rig, wire_bytes
from support.stored import agent, bounded, conversation, reported, span

CHAT = [dialogue(turns, padding=300) for turns in range(1, 13)]
POLICY = system(random.Random(0).randbytes(3000).hex())


def changes(spans):
    return [step.change for step in reported(spans).best.steps]


def short_sessions(count, seconds_apart=10, instructions=lambda number: POLICY):
    return [
        span(
            llm_attributes([instructions(number), *dialogue(1, f"t{number}")[1:]], session=f"s{number}"),
            1 + number * seconds_apart,
            trace_id=number + 1,
        )
        for number in range(count)
    ]


def test_the_proxys_figure_has_no_catch_ups_and_the_processors_has():
    with_catch_ups, without = Rig(window="delta"), Rig(window="delta", resend=False)
    for turns in range(1, 27):
        for rig in (with_catch_ups, without):
            rig.call(dialogue(turns, padding=300), session="s")
    best = reported(without.stock.delivered).best
    assert best.bytes == pytest.approx(wire_bytes(without.spans), 0.02)
    assert best.bytes_with_catch_ups == pytest.approx(wire_bytes(with_catch_ups.spans), 0.02)


def test_the_proxy_joins_a_services_workers():
    def on_workers(count):
        calls = [llm_attributes(history, session="s") for history in CHAT]
        return reported([span(call, n, worker=f"w{n % count}") for n, call in enumerate(calls)])

    assert on_workers(4).best.bytes == pytest.approx(on_workers(1).best.bytes, 0.02)
    assert on_workers(4).stock.windows["delta"] > 1.5 * on_workers(4).best.bytes


def test_the_proxy_cannot_see_a_session_on_a_parent_that_ends_much_later():
    def turns_lasting(seconds):
        agents = [agent(100 * n, 100 * n + seconds, session="s", trace_id=n + 1) for n in range(len(CHAT))]
        return agents + [span(llm_attributes(CHAT[n]), 100 * n, parent=each) for n, each in enumerate(agents)]

    assert changes(turns_lasting(1)) == ["delta"]
    assert changes(turns_lasting(60)) == ["delta", "sessions"]


def test_sharing_is_advised_for_short_sessions_with_the_size_that_it_gives():
    spans = short_sessions(40)
    report = reported(spans)
    assert report.best.command.endswith("--window delta --share-within service")
    assert report.best.bytes == pytest.approx(
        wire_bytes(bounded(spans, window="delta", share_within="service")), 0.02
    )
    assert "share_across_sessions" in [advice.code for advice in report.advice]
    assert changes(bounded(spans, window="delta")) == ["delta", "sharing"]


def test_sharing_is_not_advised_where_it_gains_nothing():
    assert changes(short_sessions(40, seconds_apart=3600)) == ["delta"]
    assert changes(
        short_sessions(40, instructions=lambda n: system(random.Random(n).randbytes(3000).hex()))
    ) == ["delta"]


@pytest.mark.parametrize("seconds_apart", [1, 10, 60])
def test_sharing_is_estimated_well_from_a_sample(monkeypatch, seconds_apart):
    spans = short_sessions(200, seconds_apart)
    exact = reported(spans).best
    monkeypatch.setattr(survey, "_FOR_OTHERS", 300_000)
    monkeypatch.setattr(set_ups, "_LEAST_TRIED", 25)
    sampled = reported(spans)
    assert sampled.sampled_spans["others"] < 20
    assert sampled.best.bytes == pytest.approx(exact.bytes, 0.05)


def test_no_set_up_is_forecast_from_prompts_that_are_incomplete():
    assert reported(bounded(conversation(CHAT))[1:]).best is None


def test_prompts_on_spans_that_are_no_model_calls_are_counted():
    kind = {"openinference.span.kind": "CHAIN"}
    report = reported([span(kind | {"input.value": json.dumps({"messages": each})}, 1) for each in CHAT])
    assert next(report_lines(report)) == "12 spans, 12 prompts on spans that are not marked as model calls"
    assert "no_calls" not in [advice.code for advice in report.advice]


def test_what_phoenix_derived_is_not_counted_as_sent():
    def sent(history):
        messages = [
            {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in history
        ]
        return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}

    def from_phoenix(attributes):
        times = dict.fromkeys(("start_time", "end_time"), "2026-01-01T00:00:00Z")
        context = {"trace_id": "1", "span_id": "2"}
        document = {"name": "chat", "context": context, "span_kind": "LLM", "attributes": attributes, **times}
        return reported(map(readable, read_stream(io.BytesIO(json.dumps(document).encode()), "in")))

    history = CHAT[-1]
    plain, with_derived = from_phoenix(sent(history)), from_phoenix(sent(history) | flat(history))
    assert (with_derived.bytes, plain.derived_bytes) == (plain.bytes, 0)
    assert with_derived.derived_bytes > 0.8 * plain.bytes
    # An application may send both forms itself.
    assert reported([span(sent(history) | flat(history), 1)]).derived_bytes == 0
