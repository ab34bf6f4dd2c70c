"""What the second step leaves out of a span, and what it never touches."""

import json
import re

import pytest

import freshspan
from freshspan import layout
from freshspan.layout import Layout, TextLayout
from freshspan.layout.runs import pack_numbers
from support.chat import (
    assistant,
    dialogue,
    flat,
    flat_messages,
    llm_attributes,
    raw_messages,
    system,
    tool,
    user,
)
from support.rig import Rig, assert_same, contents, edited, wire_bytes
from support.stage import Stage
from support.texts import WRITERS, Call, prose

CHAIN = {"openinference.span.kind": "CHAIN", "session.id": "s"}
NOTE = re.compile(r"\[freshspan: \d+ k?B omitted\]")


def talk(turns):
    history = [system(prose("rules"))]
    for turn in range(turns):
        history += [user(prose(f"question {turn}")), assistant(prose(f"answer {turn}"))]
    return history[:-1]


def node(rig, value, key="input.value", **more):
    """A span inside a trace, so that no viewer's table shows it."""
    with rig.span("root", {"session.id": "s"}):
        return rig.emit(CHAIN | {key: value if isinstance(value, str) else json.dumps(value)} | more)


def ours(span):
    return {key for key in span.attributes if key.startswith("freshspan.")}


def without(span, *prefixes):
    return edited(span, lambda found: [found.pop(key) for key in list(found) if key.startswith(prefixes)])


GROWING = {
    "messages under any key": lambda n: json.dumps({"memory": {"turns": talk(n)}}),
    "steps": lambda n: json.dumps([[f"action {k}", prose(k)] for k in range(n)], indent=2),
    "files": lambda n: json.dumps({"files": {f"/{k}": {"text": prose(k, 3000)} for k in range(n)}}),
    "a repr": lambda n: repr(talk(n)),
    "a repr in a string": lambda n: json.dumps(
        [f"Send(arg={ ({'all': [Call(each) for each in talk(n)]})!r})"]
    ),
    "JSON in JSON": lambda n: json.dumps({"body": json.dumps({"messages": talk(n)})}),
    "JSON with NaN": lambda n: json.dumps({"score": float("nan"), "messages": talk(n)}),
    "Go's escapes": lambda n: json.dumps([f"<{k}>" + prose(k) for k in range(n)]).replace("<", "\\u003c"),
    "fields": lambda n: f"step={n} messages={[Call(each) for each in talk(n)]}",
    "a generic class": lambda n: f"Result[str](all={talk(n)})",
    "coloured logs": lambda n: json.dumps({"log": "\x1b[0m" * 900, "messages": talk(n)}),
    "a batch": lambda n: json.dumps({"args": [[talk(n)]]}),
}


@pytest.mark.parametrize("kind", ["CHAIN", "AGENT", "LLM"])
@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("write", GROWING)
def test_a_span_grows_far_less_than_its_state(write, window, kind):
    rig = Rig(window=window, resend=False)
    spans = [
        rig.emit(CHAIN | {"openinference.span.kind": kind, "acme.input": GROWING[write](n)})
        for n in range(1, 21)
    ]
    growth, stock_growth = (
        wire_bytes(each[-1:]) - wire_bytes(each[4:5]) for each in (spans, rig.stock.delivered)
    )
    assert growth < stock_growth / 50
    rig.assert_restores()


def test_the_layout_does_not_grow_with_an_array():
    rig = Rig(resend=False)
    sizes = [len(node(rig, {"messages": talk(n)}).attributes["freshspan.layout"]) for n in range(1, 150)]
    assert sizes[-1] < sizes[5] + 15


def test_what_is_left_of_an_array_an_object_and_a_text():
    rig, state = Rig(), {"messages": talk(3), "settings": {"rules": prose(1)}, "draft": prose(2), "step": 1}
    node(rig, state)
    left = json.loads(node(rig, state | {"step": 2}).attributes["input.value"])
    assert re.sub(r"\d+ B", "N B", json.dumps(left)) == json.dumps(
        {
            "messages": [user("[freshspan: N B omitted]")],
            "settings": {},
            "draft": "[freshspan: N B omitted]",
            "step": 2,
        }
    )
    rig.assert_restores()


def test_turn_removes_nothing_short_and_cuts_no_free_text():
    rig = Rig()
    for turn in range(3):
        state = json.dumps(
            {"short": ["x" * 100, "y" * 100, turn], "text": f"{prose(1, 3000)}\n({turn}, {prose(2)})"}
        )
        assert node(rig, state).attributes["input.value"] == state


def test_strings_are_compared_after_decoding():
    rig, text = Rig(), f'é "{prose(1)}'
    node(rig, text)
    for written in (json.dumps([text]), json.dumps({"a": text}, ensure_ascii=False), repr(Call(text))):
        assert len(node(rig, written).attributes["input.value"]) < 60
    rig.assert_restores()


@pytest.mark.parametrize(
    "literal",
    [
        pytest.param('"%s \\u003ca\\u0026\\u003e / é=\' \\""', id="Go"),
        pytest.param('"%s \\u003ca\\u0026\\u003e / é\\u003d\\u0027 \\""', id="Gson"),
        pytest.param('"%s <a&> \\/ \\u00e9=\' \\""', id="PHP"),
        pytest.param('"%s \\u003Ca\\u0026\\u003E / \\u00E9=\\u0027 \\u0022"', id=".NET"),
    ],
)
def test_strings_of_other_languages_are_decoded_too(literal):
    rig, literal = Rig(), literal % ("x" * 300)
    node(rig, json.loads(literal))
    assert NOTE.search(node(rig, f'{{"text": {literal}}}').attributes["input.value"])
    rig.assert_restores()


@pytest.mark.parametrize(
    "write",
    [
        lambda last: f"(note: <private>{', '.join(prose(k, 300) for k in range(3))}, {last}</private>)",
        lambda last: f'URL="{"x" * 300}"\nPlease mend this, try {last}',
        lambda last: json.dumps(
            ["-----BEGIN KEY-----", *prose(1, 900).split("\n"), last, "-----END KEY-----"]
        ),
    ],
)
def test_turn_cuts_no_prose_that_resembles_a_repr_and_no_key_in_an_array(write):
    rig = Rig()
    for last in ("one", "two"):
        assert node(rig, write(last)).attributes["input.value"] == write(last)


def test_a_history_under_an_unknown_key_gets_a_window():
    rig = Rig()
    for turn in (2, 3):
        span = rig.emit(
            {"gen_ai.operation.name": "chat", "acme.request": json.dumps({"thread": {"turns": talk(turn)}})}
        )
    assert json.loads(span.attributes["acme.request"])["thread"]["turns"] == [talk(3)[0], *talk(3)[-2:]]
    rig.assert_restores()


@pytest.mark.parametrize("key", ["output.value", "llm.function_call", "ai.result.text", "acme.tools"])
def test_under_turn_a_structured_reply_and_the_only_tools_stay(key):
    rig = Rig()
    for turn in (2, 3):
        value = json.dumps({"steps": [prose(step) for step in range(turn)]})
        assert rig.emit(llm_attributes(talk(turn), session="s") | {key: value}).attributes[key] == value


def test_calls_that_never_continue_stop_growing_and_a_long_conversation_is_still_bounded():
    rig = Rig()
    for number in range(2000):
        rig.call([user(f"Classify item {number}.")])
    assert wire_bytes(rig.spans[-600:]) < 1.02 * wire_bytes(rig.stock.delivered[-600:])
    for turn in range(1, 12):
        span = rig.call(talk(turn), session="s")
    assert span.attributes["freshspan.omitted"] > 15
    rig.assert_restores()


def test_tiny_chats_come_to_go_as_they_came():
    rig = Rig()
    for session in range(600):
        for turn in (1, 2, 3):
            rig.call(dialogue(turn), session=f"s{session}")
    assert all(map(ours, rig.spans[:600]))
    assert sum(bool(ours(span)) for span in rig.spans[-600:]) < 60
    rig.assert_restores()


def test_delta_sends_each_text_once_in_the_form_that_viewers_read():
    rig = Rig(window="delta", resend=False)
    for turn in range(1, 6):
        reply = assistant(prose(f"answer {turn - 1}"))
        response = flat([reply], "llm.output_messages") | {"output.value": json.dumps({"choices": [reply]})}
        rig.emit(llm_attributes(talk(turn), session="s") | response)
    for message in talk(5):
        line = message["content"].splitlines()[1]
        (holder,) = (
            key for span in rig.spans for key, value in span.attributes.items() if line in str(value)
        )
        assert holder.startswith(("llm.input_messages.", "llm.output_messages."))
    rig.assert_restores()


def test_delta_finds_lines_that_return_in_a_growing_or_shuffled_text():
    rig, documents = Rig(window="delta", resend=False), [prose(number, 3000) for number in range(6)]
    rig.call([user("\n\n".join(documents))], session="s")
    span = rig.call([user("\n\n".join(["Something new.", *reversed(documents), "And more."]))], session="s")
    text = flat_messages(span)[0]["message.content"]
    assert text.startswith("Something new.") and text.endswith("And more.") and len(text) < 2000
    rig.assert_restores()


def test_delta_never_cuts_inside_a_key():
    rig, key = Rig(window="delta"), f"-----BEGIN KEY-----\n{prose('key', 3000)}\n%s\n-----END KEY-----\n"
    node(rig, prose(1, 2000) + "\n" + key % "one")
    assert key % "two" in node(rig, prose(1, 2000) + "\n" + key % "two").attributes["input.value"]


def test_under_turn_a_fresh_call_keeps_its_input_in_every_form():
    rig, tools = Rig(), [tool(f"t{number}") for number in range(5)]
    rig.call([system(prose("rules")), user(prose("other"))], tools=tools, session="s")
    attributes = llm_attributes(talk(3), tools, "s") | {
        "llm.invocation_parameters": json.dumps({"tools": tools})
    }
    assert dict(rig.emit(attributes).attributes).items() >= attributes.items()


def test_under_turn_a_raw_text_goes_only_if_the_flat_list_shows_it():
    rig, history = Rig(), talk(3)
    for _ in range(2):
        span = rig.call(history, session="s")
    assert [each["message.content"] for each in flat_messages(span)] == [prose("rules"), prose("question 2")]
    rules, question = raw_messages(span)
    assert NOTE.fullmatch(rules["content"]) and question == history[-1]

    alone = Rig()
    request = {"system": prose("rules"), "messages": history[1:], "tools": [tool(f"t{n}") for n in range(5)]}
    for _ in range(2):
        span = alone.emit({"openinference.span.kind": "LLM", "input.value": json.dumps(request)})
    assert json.loads(span.attributes["input.value"]) == request | {"messages": history[-1:]}


def test_under_turn_a_reply_stays_and_the_echo_of_the_request_goes():
    rig, tools = Rig(), [tool(f"t{number}") for number in range(5)]
    response = {"instructions": prose("rules"), "tools": tools, "output": [assistant(prose("same"))] * 2}
    for turn in (1, 2):
        span = rig.emit(llm_attributes(talk(turn), tools, "s") | {"output.value": json.dumps(response)})
    left = json.loads(span.attributes["output.value"])
    assert NOTE.fullmatch(left["instructions"]) and (left["tools"], left["output"]) == (
        [],
        response["output"],
    )


@pytest.mark.parametrize("kind", ["TOOL", "RETRIEVER"])
def test_under_turn_tools_keep_their_input_and_output(kind):
    rig = Rig()
    attributes = CHAIN | {
        "openinference.span.kind": kind,
        "input.value": json.dumps(talk(2)),
        "output.value": prose(1),
    }
    for _ in range(3):
        assert dict(rig.emit(attributes).attributes).items() >= attributes.items()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda history: {"messages": history},
        lambda history: [{"update": {"all": history}}],
        lambda history: {"args": [{"messages": history}, {"config": 1}]},
        lambda history: {"result": {"message": history[-1]}},
    ],
)
def test_under_turn_a_root_keeps_its_last_message_and_plain_text(wrap):
    rig = Rig()
    with rig.span("root", CHAIN) as root:
        rig.emit(CHAIN | {"input.value": prose("question 2"), "output.value": json.dumps(wrap(talk(3)))})
        root.set_attributes({"input.value": prose("question 2"), "output.value": json.dumps(wrap(talk(3)))})
    left = rig.spans[-1].attributes
    assert (left["input.value"], json.loads(left["output.value"])) == (
        prose("question 2"),
        wrap(talk(3)[-1:]),
    )


def test_other_spans_and_some_attributes_are_never_changed():
    rig, text = Rig(window="delta"), json.dumps({"text": prose(1)})
    spared = dict.fromkeys(("metadata", "tool.parameters", "exception.message", "llm.model_name"), text)
    with rig.agent(session="s"):
        for _ in range(3):
            assert dict(rig.emit({"db.query.text": text}).attributes) == {"db.query.text": text}
            span = rig.emit(CHAIN | spared | {"url.full": "x" * 200}, [("exception", {"trace": text})])
            assert (ours(span), span.events[0].attributes["trace"]) == (set(), text)


def test_spans_whose_texts_never_repeat_hardly_grow():
    rig = Rig()
    for number in range(300):
        rig.emit({"openinference.span.kind": "CHAIN", "input.value": prose(number)})
    assert wire_bytes(rig.spans) < 1.02 * wire_bytes(rig.stock.delivered)
    # One that does repeat is still found, a span later.
    assert [bool(NOTE.fullmatch(node(rig, prose("x")).attributes["input.value"])) for _ in range(3)][-1]


@pytest.mark.parametrize("change", [{"session.id": "t"}, {"user.id": "u"}, {"session.id": ""}])
def test_nothing_crosses_a_session_a_user_or_an_anonymous_trace(change):
    rig, attributes = Rig(window="delta"), CHAIN | {"input.value": prose(1)}
    first = attributes | change if change == {"session.id": ""} else attributes
    spans = [rig.emit(first), rig.emit(attributes | change)]
    assert spans[1].attributes["input.value"] == prose(1)
    assert spans[0].attributes["freshspan.pool"] != spans[1].attributes["freshspan.pool"]


def test_after_a_mark_nothing_older_is_needed():
    rig = Rig(window="delta")
    rig.call(talk(2), session="s")
    freshspan.mark_compaction("s")
    rig.call(talk(2), session="s")
    node(rig, talk(2))
    assert_same(freshspan.restore(rig.spans[1:]), rig.stock.delivered)


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_calls_need_no_other_span_and_flat_lists_no_raw_request(window):
    rig = Rig(window=window)
    for turn in range(1, 12):
        node(rig, talk(turn))
        rig.call(talk(turn), session="s")
    calls = [span for span in rig.spans if "freshspan.ledger" in span.attributes]
    assert_same(freshspan.restore(calls), rig.stock.delivered)
    *_, last = freshspan.restore([without(span, "input.value") for span in calls], partial=True)
    assert flat_messages(last) == flat_messages(rig.stock.delivered[-1])
    assert "input.value" not in last.attributes


def test_restore_undoes_no_mask_and_follows_each_attributes_own_redaction():
    rig, history = Rig(), [system("secret " + prose(1)), user("q")]
    for _ in range(2):
        rig.call(history, session="s")
    raw_only = [
        edited(s, lambda a: a.update({"input.value": a["input.value"].replace("secret", "*")}))
        for s in rig.spans
    ]
    assert "secret" not in freshspan.restore(raw_only)[1].attributes["input.value"]
    masked = edited(rig.spans[1], lambda a: a.update({"input.value": NOTE.sub("***", a["input.value"])}))
    restored = freshspan.restore([rig.spans[0], masked], partial=True)[1]
    assert "secret" not in restored.attributes["input.value"] and "freshspan.missing" in restored.attributes


@pytest.mark.parametrize("damage", [lambda text: text[:300], lambda text: "***"])
def test_a_source_that_lost_lines_gives_nothing(damage):
    rig = Rig()
    first, second = node(rig, prose(1)), node(rig, prose(1))
    with pytest.raises(freshspan.MissingSpansError, match=r"input\.value") as raised:
        freshspan.restore(
            [edited(first, lambda a: a.update({"input.value": damage(a["input.value"])})), second]
        )
    assert raised.value.span_ids == [f"{second.context.span_id:016x}"]


def test_a_flat_list_with_holes_in_its_indices_gives_nothing():
    """Phoenix closes such holes, so another text would stand under the name."""
    rig = Rig(window="delta")
    assert not ours(rig.emit(CHAIN | {"docs.1.content": prose(1), "docs.2.content": prose(2)}))


def test_the_first_item_of_such_a_list_keeps_its_name_and_so_gives():
    rig, value = Rig(window="delta"), prose(1)
    rig.emit(CHAIN | {"docs.0.content": value, "docs.2.content": prose(2)})
    assert NOTE.fullmatch(node(rig, value).attributes["input.value"])
    rig.assert_restores()


@pytest.mark.parametrize(
    "form",
    [
        *('{"a":@,"b":1}', '{"a": @, "b": 1}', '{"a": @,"b" : 1} ', '{\n "a": @\n}', '{"é": @, "": 1}'),
        *('{"100%": @, "%b": "%s"}', '{"\\u0061": @, "\\"": 1}'),
    ],
)
def test_an_object_that_loses_a_text_keeps_its_names_and_spacing(form):
    rig, text = Rig(), prose(1)
    node(rig, [text])
    stored = node(rig, form.replace("@", json.dumps(text))).attributes["input.value"]
    assert NOTE.sub("", stored) == form.replace("@", '""')
    rig.assert_restores()


def test_a_long_string_that_returns_is_left_out_in_each_way_of_writing_it():
    rig, text = Rig(resend=False), f"é/ {prose(1, 3000)}"
    for number, write in enumerate(WRITERS * 2):
        stored = node(rig, write({"text": text, "number": number})).attributes["input.value"]
        # Writer 5 mixes escapes as no library does, so that its string matches only itself.
        assert bool(NOTE.search(stored)) == (number not in (0, 5)), number
    rig.assert_restores()


@pytest.mark.parametrize(
    "text",
    [
        *("[" * 50_000 + "]" * 50_000, '{"a":' * 900 + json.dumps(prose(1)) + "}" * 900, "(" * 300_000),
        *(
            "Call('" * 50_000 + ")",
            "x" * 2_000_000,
            "\n" * 100_000,
            json.dumps(["item number 00000"] * 150_000),
        ),
        '{"a": "%s", "a": "%s", "b": "%s"}' % ((prose(1).replace("\n", " "),) * 3),
    ],
    ids=lambda text: text[:8],
)
def test_odd_and_huge_values_restore(text):
    rig = Rig(window="delta")
    for _ in range(2):
        node(rig, text)
    rig.assert_restores()


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("odd", ['"score": NaN', '"note": "\\ud800"', '"a": 1, "a": 2'])
def test_odd_json_around_a_history_never_costs_it_a_message(odd, window):
    rig = Rig(window=window, turns=3)
    for turn in range(1, 12):
        request = f'{" " * 300}{{{odd}, "messages": {json.dumps(talk(turn))}}}'
        for text in (request, request, request.strip(), request.strip()):
            rig.emit({"openinference.span.kind": "LLM", "session.id": "s", "input.value": text})
    rig.assert_restores()


def test_a_state_that_wraps_the_last_one_restores_at_any_depth():
    rig, state = Rig(window="delta"), {}
    for number in range(80):
        node(rig, state := {"before": state, "text": prose(number, 100)})
    rig.assert_restores()


def crafted(span, text, shape, numbers):
    described = Layout(0, False, [], texts=[TextLayout("input.value", shape)], pieces=pack_numbers(numbers))
    changes = {
        "input.value": text,
        "freshspan.layout": layout.encode(described, "", span.attributes["freshspan.pool"]),
    }
    return edited(span, lambda attributes: attributes.update(changes))


def test_a_cycle_and_an_absurd_size_are_refused():
    span = node(Rig(), prose(1))
    cycle = [crafted(span, "[{}]", "+a~)", numbers) for numbers in ([1, 2], [2, 1])]
    with pytest.raises(freshspan.MissingSpansError, match="2 span"):
        freshspan.restore(cycle)
    tenfold = [crafted(span, "[1]", "+a,10-.)", [level] * 10 + [level + 1]) for level in range(30)]
    with pytest.raises(freshspan.MissingSpansError, match="absurd size"):
        freshspan.restore([*reversed(tenfold), crafted(span, json.dumps("x" * 99), "+.", [0])])


def test_pools_stay_under_the_cap_on_memory():
    stage = Stage(max_state_bytes=100_000)
    for number in range(300):
        state = json.dumps([f"item {number} of the state {k}" for k in range(50)])
        stage.tracer.start_span(
            "node", attributes=CHAIN | {"session.id": f"s{number % 7}", "input.value": state}
        ).end()
        stage.flush()
        assert stage.pipeline.engine.store.memory <= 100_000
    stage.assert_restores()


def test_the_layout_holds_no_name_of_a_member_and_no_digest():
    shapes = []
    for name in ("ann@example.com", "bob@example.org"):
        rig = Rig()
        spans = [node(rig, {name: name * 30, "step": step}) for step in (1, 2)]
        shapes.append([layout.layout_of(span.attributes) for span in spans])
    assert shapes[0] == shapes[1] and "example" not in str(shapes)
    assert contents(spans[1]) != contents(rig.stock.delivered[-2])
