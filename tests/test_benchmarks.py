"""The benchmark's counting. Nothing here is timed."""

import gzip
import json
import lzma
from itertools import chain

import click
import pytest

from benchmarks import audit, contenders, data, loss, page, savings, scaling, workloads
from benchmarks.__main__ import PAGES
from benchmarks.contenders import DELTA, STOCK, TURN, Relay, Sdk
from benchmarks.runs import Run
from benchmarks.workloads import Compaction, Conversation, Workload
from support.chat import assistant, calls, result, system, user
from support.replay import CAPTURES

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
RUN = Run("langchain", CAPTURES / "langchain.otlp.jsonl.gz")


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(contenders, "in_new_process", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr(savings, "needs_another_run", lambda seconds: False)


def received(contender, source=WORKLOAD):
    """The spans of each request."""
    return [request.spans() for request in contenders.received_from(contender, source)[0]]


@pytest.mark.parametrize(
    ("contender", "never_exported", "whole_prompts"),
    [(STOCK, 0, 5), (Sdk("lossy"), 2, 1), (Relay(full_payloads=True), 0, 5), (Relay(), 2, 1)],
)
def test_it_counts_what_never_arrived(contender, never_exported, whole_prompts):
    if isinstance(contender, Relay):
        pytest.importorskip("nemo_relay", reason="it is in the bench extra")

    found = audit.audit(WORKLOAD, chain(*received(contender)))

    assert found == (13, never_exported, 5, whole_prompts)


def test_a_lost_span_stops_the_benchmark():
    with pytest.raises(click.ClickException, match="4 of 5 model calls arrived"):
        audit.audit(WORKLOAD, chain(*received(STOCK)[1:]))


@pytest.mark.parametrize("source", [WORKLOAD, RUN])
def test_each_model_call_has_a_request_of_its_own(source):
    kinds = [[span.attributes["openinference.span.kind"] for span in each] for each in received(TURN, source)]

    assert {each.count("LLM") for each in kinds} == {0, 1}


def test_a_run_is_played_with_the_spans_and_the_parents_that_were_recorded():
    played, recorded = list(chain(*received(STOCK, RUN))), RUN.spans()

    names = {span.span_id: span.name for span in played} | {s.context.span_id: s.name for s in recorded}
    assert [(span.name, names.get(span.parent_id), span.attributes) for span in played] == [
        (span.name, names.get(span.parent and span.parent.span_id), dict(span.attributes))
        for span in recorded
    ]


def test_bytes_are_those_on_the_wire():
    measured = savings.measure(WORKLOAD)

    assert len(measured.call_bytes[TURN]) == 5
    assert sum(measured.call_bytes[TURN]) < measured.wire_bytes[TURN] < sum(measured.call_bytes[TURN]) + 1500
    assert measured.wire_bytes[savings.GZIP] < measured.wire_bytes[STOCK] * 0.7


def test_a_saving_that_does_not_restore_stops_the_benchmark(monkeypatch):
    monkeypatch.setattr(savings, "LEAST", Sdk("lossy"))

    with pytest.raises(click.ClickException, match="shapes did not restore exactly under `lossy`"):
        savings.measure(WORKLOAD)


def test_only_prompts_that_relied_on_a_lost_request_count_as_incomplete(monkeypatch):
    monkeypatch.setattr(loss, "_REQUESTS", 1)
    # The second of the five calls is lost, so three of the four that are stored lack its messages.
    monkeypatch.setattr(loss.random.Random, "randrange", lambda self, stop: 1)

    shares = [loss.share_incomplete(received(pipeline), 1, 100) for pipeline in (STOCK, DELTA)]

    assert shares == [0, 0.75]


def test_a_folder_is_sorted_into_conversations_and_traces(tmp_path):
    (tmp_path / "mine.jsonl").write_text(json.dumps({"id": 1, "messages": [user("q"), assistant("a")]}))
    (tmp_path / "app.otlp.jsonl.xz").write_bytes(lzma.compress(gzip.decompress(RUN.path.read_bytes())))

    (workload,), (run,), _ = data.read([tmp_path])

    assert (workload.name, run.name, len(run.spans())) == ("mine", "app", len(RUN.spans()))


def test_a_compaction_replaces_the_history():
    messages = [user("q1"), assistant("a1"), user("q2"), assistant("a2"), user("q3"), assistant("a3")]

    *_, before, after = Conversation("c", messages, [], [Compaction(4, 2, "so far")]).calls()

    assert (before.history, before.follows_compaction) == (messages[:3], False)
    assert (after.history, after.follows_compaction) == ([user("so far"), *messages[2:5]], True)


def test_a_conversation_can_be_cut_after_a_call():
    assert list(LOSSY_SHAPES.first(3).calls()) == list(LOSSY_SHAPES.calls())[:3]
    assert LOSSY_SHAPES.first(100) == LOSSY_SHAPES


def test_every_table_has_a_place_in_the_docs(monkeypatch):
    monkeypatch.setattr(loss, "_REQUESTS", 1)
    monkeypatch.setattr(scaling, "SHAPES", [(1, 4)])
    small = data.Data([WORKLOAD], [])

    sections = savings.run(small) | loss.run(small) | scaling.run(small)

    pages = "".join(path.read_text(encoding="utf-8") for path in PAGES)
    assert all(f"<!-- benchmark: {name} -->" in pages for name in sections)
    assert "| shapes " in sections["savings"]
    assert "| `report` " in sections["scaling"]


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
