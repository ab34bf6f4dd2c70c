"""Restored span dicts and dataframes equal what Phoenix gives for the same spans sent unbounded."""

import copy

import pytest

from freshspan import MissingSpansError, restore
from freshspan.sources import read_spans, restore_dataframe, restore_span_dicts
from support.backends import RealPhoenix, twin
from support.chat import dialogue
from support.forms import FORMS
from support.replay import CAPTURES, replay

pytestmark = pytest.mark.servers

STACKS = sorted(path.name.partition(".")[0] for path in CAPTURES.glob("*.gz") if "limits" not in path.name)


def both(play, **options):
    bounded, stock = RealPhoenix(), RealPhoenix()
    rig = bounded.rig(**options)
    play(rig)
    bounded.send(rig.spans)
    stock.send([twin(span, stock.resource) for span in rig.stock.delivered])
    return bounded, stock


def talk(rig):
    for turn in range(1, 7):
        rig.call(dialogue(turn), session="s")


def every_stack_and_form(rig):
    for stack in STACKS:
        with rig.span(stack, {"user.id": stack}):
            replay(rig.tracer, stack)
    for name, form in FORMS.items():
        for turn in range(1, 4):
            attributes, events = form.write(dialogue(turn, padding=40))
            rig.emit({**attributes, "session.id": name}, events)
    with rig.agent():
        for name in ("structured values", "gen_ai.prompt.N"):
            rig.emit(*FORMS[name].write(dialogue(60, padding=2000)))


@pytest.fixture(scope="module", params=["turn", "delta"])
def projects(request):
    return both(every_stack_and_form, window=request.param, max_request_bytes=100_000)


def without_times(events):
    return [(event["name"], event["attributes"]) for event in events]


def test_span_dicts(projects):
    bounded, stock = projects
    given, expected = (
        bounded.span_dicts(),
        {int(s["context"]["span_id"], 16) ^ 1: s for s in stock.span_dicts()},
    )
    assert sum("metadata.freshspan_omitted" in span["attributes"] for span in given) > 100
    untouched = copy.deepcopy(given)
    restored = restore_span_dicts(given)
    assert given == untouched
    assert len(restored) == len(expected) < len(given)
    for span in restored:
        whole = expected[int(span["context"]["span_id"], 16)]
        assert span["attributes"] == whole["attributes"]
        assert (span["span_kind"], without_times(span["events"])) == (
            whole["span_kind"],
            without_times(whole["events"]),
        )


def rows(frame, flip):
    def present(row):
        return {k: v for k, v in row.items() if k.startswith("attributes.") and v is not None and v == v} | {
            "events": without_times(row["events"] or ())
        }

    return {int(span_id, 16) ^ flip: present(row) for span_id, row in frame.to_dict("index").items()}


def test_dataframe(projects):
    bounded, stock = projects
    given = bounded.dataframe(limit=10_000)
    given["mine"] = range(len(given))
    restored, expected = restore_dataframe(given), rows(stock.dataframe(limit=10_000), 1)
    assert "attributes.freshspan" in given
    assert "attributes.freshspan" not in restored
    assert restored["mine"].equals(given["mine"].loc[restored.index])
    assert len(restored) == len(expected)
    assert "freshspan_omitted" not in restored.to_csv()
    for span_id, row in rows(restored, 0).items():
        assert row == expected[span_id]


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("how", [{}, {"orient": "records", "lines": True, "date_format": "iso"}])
def test_a_saved_dataframe_reads_as_the_server_does(projects, how, tmp_path):
    bounded, _ = projects
    bounded.dataframe(limit=10_000).to_json(path := tmp_path / "spans.json", **how)
    fetched = {span.context.span_id: span for span in bounded.source.fetch()}
    saved = restore(read_spans(path))
    assert len(saved) == len(fetched)
    for span in saved:
        # pandas rounds floats.
        expected = fetched[span.context.span_id].attributes.items()
        assert span.attributes == {k: pytest.approx(v) if isinstance(v, float) else v for k, v in expected}


def test_token_counts_are_the_same_in_phoenix_itself(projects):
    bounded, stock = (each.ask("tokenCountPrompt tokenCountCompletion") for each in projects)
    assert bounded == stock
    assert bounded["tokenCountPrompt"] > 0


def test_what_the_clients_limit_left_out_is_reported_or_fetched():
    bounded, stock = both(talk)
    newest = bounded.span_dicts(limit=1)
    with pytest.raises(MissingSpansError):
        restore_span_dicts(newest)
    assert restore_span_dicts(newest, partial=True)[0]["attributes"]["freshspan.missing"] > 0
    (restored,) = restore_span_dicts(newest, server=bounded.source)
    assert restored["attributes"] == stock.span_dicts(limit=1)[0]["attributes"]

    frame = bounded.dataframe().sort_values("start_time").tail(1)
    assert restore_dataframe(frame, partial=True)["attributes.freshspan"].iloc[0]["missing"] > 0
    messages = restore_dataframe(frame, server=bounded.source)["attributes.llm.input_messages"].iloc[0]
    assert [each["message.content"] for each in messages] == [each["content"] for each in dialogue(6)]


def test_selected_columns_are_refused():
    from phoenix.client.types.spans import SpanQuery

    bounded, _ = both(talk)
    with pytest.raises(ValueError, match="all of Phoenix's columns"):
        restore_dataframe(bounded.dataframe(query=SpanQuery().select("input.value")))
