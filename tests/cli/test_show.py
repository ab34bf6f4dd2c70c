import json

import pytest

from freshspan import layout, restore
from freshspan.layout import Layout, ListLayout
from freshspan.sources.files.reading import read_spans
from support.chat import assistant, calls, dialogue, result, system, tool, user
from support.replay import CAPTURES
from support.restoring import STACKS, captured, exchange, id_of, in_file, model_calls, run
from support.rig import Rig, edited


@pytest.fixture
def show(tmp_path):
    return lambda span, spans, *more, **options: run(
        "show", id_of(span), in_file(tmp_path / "spans.jsonl", spans), *more, **options
    )


def conversation(turns, **options):
    rig = Rig(**options)
    for turn in range(1, turns + 1):
        rig.call(dialogue(turn), session="s")
    return rig


def headings(output):
    return [
        line for line in output.splitlines() if line[:1] == "[" or line[:3] in ("= [", "+ [", "- [", "~ [")
    ]


def test_the_header_and_the_whole_prompt(show):
    spans = conversation(60).spans
    shown = show(spans[-1], reversed(spans))
    assert shown.exit_code == 0
    assert shown.stdout.startswith("call 60, 120 messages, 3 on this span, complete\n")
    assert (
        "\n[1] system (on this span)\n    Be brief.\n\n[2] user\n    q1\n\n[3] assistant\n    a1\n"
        in shown.stdout
    )
    assert shown.stdout.endswith("[120] user (on this span)\n    q60\n\n[reply]\n    reply\n")
    assert len(headings(shown.stdout)) == 121


def test_gaps_are_marked_in_place(show):
    spans = conversation(6).spans
    shown = show(spans[-1], [spans[0], spans[2], spans[5]])
    assert shown.exit_code == 1
    assert shown.stdout.startswith("call 6, 12 messages, 3 on this span, INCOMPLETE (6 missing)\n")
    assert [line.split(" (")[0] for line in headings(shown.stdout)] == [
        *("[1] system", "[2] user", "[3-4] MISSING: 2 messages", "[5] assistant", "[6] user"),
        *("[7-10] MISSING: 4 messages", "[11] assistant", "[12] user", "[reply]"),
    ]
    assert "calls: 2, 4-5" in shown.stderr


def test_a_lossy_span_is_incomplete(show):
    spans = conversation(3, window="lossy").spans
    shown = show(spans[-1], spans)
    assert shown.exit_code == 1
    assert headings(shown.stdout) == ["[1] system", "[2-5] MISSING: 4 messages", "[6] user", "[reply]"]
    assert "lossy" in shown.stderr


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("window", ["turn", "delta"])
def test_a_bounded_span_shows_what_the_stock_one_does(show, stack, window):
    bounded, stock = captured(stack, window)
    span = model_calls(stock)[-1]
    for more in ([], ["--diff"]):
        ours, theirs = show(span, bounded, *more), show(span, stock, *more)
        assert (ours.exit_code, theirs.exit_code) == (0, 0)
        assert ("changes since" in ours.stdout) == ("changes since" in theirs.stdout) == bool(more)
        assert (
            ours.stdout.replace(" (on this span)", "").partition("\n\n")[2]
            == theirs.stdout.replace(" (on this span)", "").partition("\n\n")[2]
        )
    request = show(span, bounded, "--json").stdout
    if "input.value" in span.attributes:
        assert request == span.attributes["input.value"] + "\n"
    else:
        assert json.loads(request)["messages"] == json.loads(span.attributes["gen_ai.input.messages"])


def test_text_stays_text(show):
    text = "[bold red]x[/] \x1b[2J\x1b]0;t\x07 \x9b1m \u202e a\rb\n[2] assistant"
    rig = Rig()
    span = rig.call([{**user(text), "name": "n\n[3] user\x1b[0m"}], tools=[tool("t\x1b[1m")])
    for more in ([], ["--diff"], ["--json"]):
        output = show(span, rig.spans, *more, env={"NO_COLOR": "1"}, color=True).stdout
        assert not set(output) & set("\x1b\x07\x9b\u202e\r")
        assert "[bold red]x[/]" in output
    assert json.loads(output)["messages"][0]["content"] == text
    assert headings(show(span, rig.spans).stdout) == ["[1] user n\\n[3] user\\x1b[0m", "[reply]"]


def test_an_image_is_named_and_not_printed(show):
    rig = Rig()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AAAA" * 1000}}
    assert "    <image image/png 3,000 bytes>\n" in show(rig.call([user([image])]), rig.spans).stdout


def test_diff_shows_what_was_added_removed_and_edited(show):
    rig = Rig()
    start = [user("q1"), calls("a"), result("a", "long"), assistant("a1")]
    rig.call([system("one\ntwo"), *start, user("reminder"), user("q2")], tools=[tool("f")], session="s")
    start[2] = result("a", "masked")
    span = rig.call(
        [system("one\n2"), *start, user("q2"), assistant("a2"), user("q3")], tools=[tool("g")], session="s"
    )
    output = show(span, rig.spans, "--diff").stdout
    assert headings(output) == [
        *("~ [1] system", "= [2-3] 2 messages unchanged", "~ [4] tool", "= [5] 1 message unchanged"),
        *("- [6] user", "= [6] 1 message unchanged", "+ [7] assistant", "+ [8] user", "[reply]"),
    ]
    assert "      one\n-     two\n+     2\n" in output
    assert "\n- tool f: " in output and "\n+ tool g: " in output


def test_diff_finds_the_previous_call_among_strangers(show):
    rig = Rig()
    for turn in (1, 2, 3):
        for topic in "ab":
            exchange(rig, dialogue(turn, topic), assistant(f"{topic}a{turn}"))
    stock = rig.stock.delivered
    assert f"changes since span {id_of(stock[2])}" in show(stock[4], stock, "--diff").stdout
    assert "no earlier call" in show(stock[1], stock, "--diff").stdout


def test_diff_reaches_across_a_compaction(show):
    rig = conversation(4)
    span = rig.call([system(), user("summary")], session="s")
    output = show(span, rig.spans, "--diff").stdout
    assert output.startswith("call 5, ") and "changes since call 4, " in output
    assert headings(output)[-3:] == ["- [8] user", "+ [2] user", "[reply]"]


def test_diff_marks_gaps(show):
    spans = conversation(4).spans
    shown = show(spans[3], [spans[0], *spans[2:]], "--diff")
    assert headings(shown.stdout)[:3] == [
        *("= [1-2] 2 messages unchanged", "[3-4] MISSING: 2 messages", "= [5-6] 2 messages unchanged")
    ]
    assert shown.exit_code == 1


def test_a_prompt_that_the_sdk_cut_is_incomplete():
    path = CAPTURES / "openai-chat-default-limits-sdk139.otlp.jsonl.gz"
    shown = run("show", id_of(list(read_spans(path))[-1]), path)
    assert shown.exit_code == 1
    assert "the SDK's count limit dropped" in shown.stdout


def test_an_absurd_layout_is_refused(show):
    span = conversation(2).spans[1]
    entry = ListLayout("flat", "llm.input_messages", (), [0, 0, 10**12], [3, 10**12 - 3])
    text = layout.encode(Layout(0, False, [entry]), span.attributes["freshspan.ledger"])
    shown = show(span, [edited(span, lambda attributes: attributes.update({"freshspan.layout": text}))])
    assert shown.exit_code == 1
    assert "absurd size" in shown.stderr


def test_a_damaged_span_that_omitted_nothing_gains_no_gap(show):
    (span,) = conversation(1).spans
    shown = show(span, [edited(span, lambda attributes: attributes.update({"freshspan.layout": "9:x"}))])
    assert shown.stdout.startswith("2 messages, 2 on this span, INCOMPLETE\n")
    assert headings(shown.stdout) == ["[1] system", "[2] user", "[reply]"]


def test_spans_with_no_prompt_get_a_plain_message(show):
    rig = Rig()
    chain = rig.emit({"input.value": "a question"}, name="step")
    hidden = rig.emit({"openinference.span.kind": "LLM"})
    assert "is not a model call" in show(chain, rig.spans).stderr
    assert "records no prompt" in show(hidden, rig.spans).stderr
    assert f"found no span {id_of(hidden)}" in show(hidden, [chain]).stderr
    assert show(hidden, rig.spans, "--diff", "--json").exit_code == 2


def test_a_span_that_was_restored_in_part_shows_its_gap_once(show):
    spans = conversation(5).spans
    partial = restore([*spans[:2], *spans[3:]], partial=True)
    shown = show(spans[-1], partial)
    assert shown.exit_code == 1
    assert shown.stdout.startswith("8 messages, 8 on this span, INCOMPLETE (2 missing)\n")
    assert shown.stdout.count("[freshspan: 2 messages missing]") == 1
    assert headings(shown.stdout)[:3] == ["[1] system", "[2] user", "[3] assistant"]
    assert "MISSING" not in shown.stdout


def test_diff_takes_a_request_as_adding_to_the_history_that_the_provider_holds(show):
    spans = captured("openai-responses-previous-id")[0]
    assert headings(show(model_calls(spans)[1], spans, "--diff").stdout) == ["+ [1] tool", "[reply]"]


def test_a_text_that_lacks_pieces_is_incomplete_and_gains_no_gap(show):
    rig, documents = Rig(window="delta"), [{"text": f"Document {n}. " * 40} for n in range(3)]
    for count in (2, 3):
        request = {"prompt": "Sum up.", "documents": documents[:count]}
        rig.emit({"openinference.span.kind": "LLM", "session.id": "s", "input.value": json.dumps(request)})
    assert json.loads(show(rig.spans[1], rig.spans, "--json").stdout) == request
    shown = show(rig.spans[1], rig.spans[1:])
    assert shown.exit_code == 1
    assert shown.stdout.startswith("1 message, 1 on this span, INCOMPLETE (2 missing)\n")
