import tracemalloc

import pytest
from opentelemetry.trace import Link, SpanContext

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.sources.files.reading import read_spans
from support.chat import dialogue, llm_attributes
from support.receivers import http_receiver
from support.restoring import STACKS, captured, id_of, in_file, run
from support.rig import Rig, assert_same


def conversation(turns, padding=0, **options):
    rig = Rig(**options)
    for turn in range(1, turns + 1):
        rig.call(dialogue(turn, padding=padding), session="s")
    return rig


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def store(tmp_path):
    return lambda spans, name="in.jsonl": in_file(tmp_path / name, spans)


@pytest.mark.parametrize("stack", STACKS)
def test_every_stack_comes_back_from_two_files_in_any_order(store, out, stack):
    bounded, stock = captured(stack)
    assert run("restore", store(bounded[::-2], "a"), store(bounded[-2::-2], "b"), "-o", out).exit_code == 0
    spans = list(read_spans(out))
    assert len(spans) == len(stock)
    assert_same(spans, stock)


def test_history_spans_are_used_up(store, out):
    rig = Rig(max_request_bytes=20_000)
    rig.call(dialogue(20, padding=1000))
    assert len(rig.spans) > 1
    run("restore", "-", "-o", out, input=store(rig.spans).read_bytes())
    (span,) = read_spans(out)
    assert_same([span], rig.stock.delivered)


def test_only_the_selected_span_is_written(store, out):
    rig = conversation(4)
    run("restore", store(rig.spans), "--span", id_of(rig.spans[2]), "-o", out)
    (span,) = read_spans(out)
    assert id_of(span) == id_of(rig.spans[2])
    assert_same([span], rig.stock.delivered)


def test_what_is_incomplete_is_written_flagged_and_named(store, out, tmp_path):
    spans = conversation(30, resend=False).spans
    result = run("restore", store(spans[:2] + spans[3:27] + spans[28:]), "-o", out)
    assert result.exit_code == 1
    assert "26 spans" in result.stderr and "calls: 3, 28" in result.stderr
    assert [span.attributes.get("freshspan.missing") for span in read_spans(out)] == [None] * 2 + [2] * 24 + [
        4
    ] * 2
    assert run("restore", out, "-o", tmp_path / "again").exit_code == 1


@pytest.mark.parametrize("form", ["otlp", "messages", "atif"])
def test_a_failure_leaves_the_files_as_they_were(store, out, form):
    path = store(conversation(2).spans)
    whole = path.read_bytes()
    assert "also an input" in run("restore", path, "--format", form, "-o", path).stderr
    assert path.read_bytes() == whole
    path.write_bytes(whole + b"{broken\n")
    out.write_text("earlier")
    assert run("restore", path, "--format", form, "-o", out).exit_code == 1
    assert out.read_text() == "earlier"


@pytest.mark.parametrize(
    "options", [[], ["-o", "-", "--reply-apart"], ["-o", "-", "--send-project", "p"], ["--send", "nowhere"]]
)
def test_options_that_make_no_sense(store, options):
    assert run("restore", store(conversation(1).spans), *options).exit_code == 2


@pytest.mark.parametrize("form", ["otlp", "messages"])
def test_the_output_is_never_held_in_memory(store, out, form):
    run("restore", store(conversation(1).spans), "--format", form, "-o", out)
    path = store(conversation(60, padding=4000, resend=False).spans)
    tracemalloc.start()
    try:
        run("restore", path, "--format", form, "-o", out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < out.stat().st_size / 2


def test_send_gives_new_ids_and_keeps_the_shape(store):
    rig, elsewhere = Rig(), SpanContext(7, 8, True)
    with rig.agent():
        first = rig.call(dialogue(1))
        with rig.span("second", llm_attributes(dialogue(2)), links=[Link(first.context), Link(elsewhere)]):
            pass
    with http_receiver() as receiver:
        result = run("restore", store(rig.spans), "--send", receiver.endpoint, "--send-project", "replay")
    assert result.exit_code == 0
    one, two, agent = copies = receiver.spans
    assert [dict(span.attributes) for span in copies] == [
        dict(span.attributes) for span in rig.stock.delivered
    ]
    assert len({*map(id_of, copies), *map(id_of, rig.spans)}) == 6
    assert one.context.trace_id == two.context.trace_id == agent.context.trace_id != first.context.trace_id
    assert one.parent.span_id == two.parent.span_id == agent.context.span_id
    assert agent.resource.attributes["openinference.project.name"] == "replay"
    links = receiver.requests[0].resource_spans[0].scope_spans[0].spans[1].links
    assert [(int(link.trace_id.hex(), 16), int(link.span_id.hex(), 16)) for link in links] == [
        (one.context.trace_id, one.context.span_id),
        (7, 8),
    ]
    assert f"{id_of(first)} is now {id_of(one)}" in result.stderr


def test_a_span_sent_alone_is_a_root_and_new_each_time(store):
    rig = Rig()
    with rig.agent():
        spans = [rig.call(dialogue(turn)) for turn in (1, 2, 3)]
    with http_receiver() as receiver:
        for _ in range(2):
            run("restore", store(rig.spans), "--span", id_of(spans[2]), "--send", receiver.endpoint)
    one, other = receiver.spans
    assert one.parent is None and id_of(one) != id_of(other)
    assert dict(one.attributes) == dict(rig.stock.delivered[2].attributes)


@pytest.mark.parametrize("key", SESSION_KEYS)
def test_copies_get_a_project_and_a_session_of_their_own(store, key):
    rig = Rig()
    with rig.span("call", {**llm_attributes(dialogue(1)), key: "customer-7"}):
        pass
    with http_receiver() as receiver:
        result = run("restore", store(rig.spans), "--send", receiver.endpoint)
    (copy,) = receiver.spans
    assert dict(copy.attributes) == {**rig.stock.delivered[0].attributes, key: "customer-7-restored"}
    assert copy.resource.attributes["openinference.project.name"] == "default-restored"
    assert "default-restored" in result.stderr


def test_an_incomplete_copy_is_sent_flagged(store):
    with http_receiver() as receiver:
        result = run("restore", store(conversation(3).spans[2:]), "--send", receiver.endpoint)
    assert result.exit_code == 1
    assert receiver.spans[0].attributes["freshspan.missing"] == 3
