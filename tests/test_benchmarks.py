"""The benchmark's counting. Nothing here is timed."""

import gzip
import json
from pathlib import Path

import click
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from benchmarks import audit, contenders, export, page, scaling, workloads
from benchmarks.contenders import Relay, Sdk
from benchmarks.receiver import Request, receiving
from benchmarks.workloads import Compaction, Conversation, Workload
from support.chat import assistant, calls, result, system, user
from support.rig import Rig

DOCS = Path(__file__).parent.parent / "docs/benchmarks.md"

#: Five calls and thirteen messages. NeMo Relay's rule drops the two that are marked.
LOSSY_SHAPES = Conversation(
    "shapes",
    [
        *(system(), user("continue"), assistant("a1")),
        *(user("continue"), user("continue"), assistant("a2")),  # the first of two in a row
        *(user("q3"), calls("c1")),
        *(result("c1"), user("q4"), assistant("a4")),  # a result that a user message follows
        *(user("q5"), assistant('["Relay", "rewrites", "lists"]')),
    ],
)
WORKLOAD = Workload("shapes", [LOSSY_SHAPES])


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(contenders, "in_new_process", lambda work, *arguments: work(*arguments))


def received(contender, workload=WORKLOAD):
    with receiving() as (url, requests):
        contender.play(workload, url, "test")
    return requests, [span for request in requests for span in request.spans()]


@pytest.mark.parametrize(
    ("contender", "never_exported", "whole_prompts"),
    [
        (Sdk(), 0, 5),
        (Sdk("turn"), 0, 5),
        (Sdk("delta", gzip=True), 0, 5),
        (Sdk("lossy"), 2, 1),
        (Relay(full_payloads=True), 0, 5),
        (Relay(), 2, 1),
    ],
)
def test_it_counts_what_never_arrived(contender, never_exported, whole_prompts):
    if isinstance(contender, Relay):
        pytest.importorskip("nemo_relay", reason="it is in the bench extra")

    found = audit.audit(WORKLOAD, received(contender)[1])

    assert found[:3] == (13, never_exported, whole_prompts)


def test_messages_that_were_sent_ahead_count_as_exported():
    conversation = Conversation("one call", [*(user(f"{n} {'.' * 200}") for n in range(60)), assistant("a")])
    rig = Rig(max_request_bytes=5000)
    rig.emit(conversation.attributes(next(conversation.calls())))
    spans = Request(encode_spans(rig.spans).SerializeToString(), is_gzipped=False).spans()

    found = audit.audit(Workload("large", [conversation]), spans)

    assert len(spans) > 2
    assert found == (61, 0, 1, [[sum(span.ByteSize() for span in spans)]])


def test_a_lost_span_stops_the_benchmark():
    with pytest.raises(click.ClickException, match="4 of 5 model calls arrived"):
        audit.audit(WORKLOAD, received(Sdk())[1][1:])


def test_bytes_are_those_on_the_wire_and_their_parts_add_up(in_this_process):
    plain, zipped = (export.measure(Sdk("turn", gzip), WORKLOAD) for gzip in (False, True))

    spans = sum(plain.audit.call_bytes[0])
    assert zipped.wire_bytes < spans / 2
    assert spans < plain.wire_bytes < spans + 400
    assert sum(plain.parts.values()) == plain.wire_bytes


def test_our_own_bytes_are_what_the_stock_sdk_would_not_have_sent():
    first_call = Workload("fresh", [Conversation("fresh", LOSSY_SHAPES.messages[:3])])
    stock, ours = (received(contender, first_call)[1] for contender in (Sdk(), Sdk("turn")))

    added = sum(span.ByteSize() for span in ours) - sum(span.ByteSize() for span in stock)
    assert audit.breakdown(ours, 0)[audit.OWN] == added > 0
    assert audit.breakdown(stock, 0)[audit.OWN] == 0


def test_a_compaction_replaces_the_history():
    messages = [user("q1"), assistant("a1"), user("q2"), assistant("a2"), user("q3"), assistant("a3")]

    *_, before, after = Conversation("c", messages, [], [Compaction(4, 2, "so far")]).calls()

    assert (before.history, before.follows_compaction) == (messages[:3], False)
    assert (after.history, after.follows_compaction) == ([user("so far"), *messages[2:5]], True)


def test_a_conversation_can_be_cut_after_a_call():
    assert list(LOSSY_SHAPES.first(3).calls()) == list(LOSSY_SHAPES.calls())[:3]
    assert LOSSY_SHAPES.first(100) == LOSSY_SHAPES


def test_every_table_has_a_place_in_the_docs_and_a_row_for_each_case(in_this_process):
    sections = export.sections(export.run([WORKLOAD])) | scaling.run(rows_at=(2, 40))

    assert all(f"| {contender.name} " in sections["contenders"] for contender in contenders.available())
    assert len(sections["scaling"].splitlines()) == 4
    assert all(f"<!-- benchmark: {name} -->" in DOCS.read_text(encoding="utf-8") for name in sections)


def test_updating_a_page_replaces_only_the_tables_that_were_measured(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("a\n<!-- benchmark: x -->\nold\n<!-- end -->\n<!-- benchmark: y -->\nold\n<!-- end -->\n")

    page.update(path, {"x": r"new \1", "absent": "new"})

    assert path.read_text() == (
        "a\n<!-- benchmark: x -->\n\nnew \\1\n\n<!-- end -->\n<!-- benchmark: y -->\nold\n<!-- end -->\n"
    )


def test_a_file_is_read_as_users_save_it(tmp_path):
    messages = [user([{"type": "text", "text": "q"}, {"type": "image_url"}]), assistant("a")]
    line = json.dumps({"id": 1, "source": "test", "messages": messages})
    path = tmp_path / "mine.jsonl.gz"
    path.write_bytes(gzip.compress(f"\ufeff{line}\r\n\r\n".encode()))

    assert workloads.read(path) == Workload("mine", [Conversation(1, [user("q"), assistant("a")])])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{", "line 2: Input data was truncated"),
        ('{"id": 1, "messages": [{}]}', "line 2: .*`role`"),
        ('{"id": 1, "messages": []}', "no assistant message"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, line, said):
    path = tmp_path / "bad.jsonl"
    path.write_text(f"\n{line}")

    with pytest.raises(click.ClickException, match=f"bad.jsonl.*{said}"):
        workloads.read(path)
