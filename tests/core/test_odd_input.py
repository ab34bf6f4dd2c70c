"""Input that is odd or broken. The span still goes out, and what can be read of it is bounded."""

import json

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

import freshspan
from support.chat import dialogue, flat, flat_messages, llm_attributes, raw_messages, user
from support.receivers import decode
from support.rig import Rig, assert_same


def play(write, turns=(3, 4, 5), **options):
    """Calls whose `input.value` is `write(history)`. Returns the last span."""
    rig = Rig(**options)
    for turn in turns:
        span = rig.emit({**llm_attributes(dialogue(turn)), "input.value": write(dialogue(turn))})
    rig.assert_restores()
    assert len(flat_messages(span)) == 3
    return span


def request(history, before="", after=""):
    return f'{{{before}"messages": {json.dumps(history)}{after}}}'


def with_first(item):
    return lambda history: request(history).replace("[", f"[{item}, ", 1)


READABLE = {
    "compact": lambda history: json.dumps({"messages": history}, separators=(",", ":")),
    "indented": lambda history: json.dumps({"messages": history}, indent=2),
    "tabs and CRLF": lambda history: json.dumps({"messages": history}, indent="\t").replace("\n", "\r\n"),
    "uneven spacing": lambda history: " \n" + request(history).replace('1"}, ', '1"}  ,\n') + " ",
    "NaN": lambda history: request(history, after=', "top_p": NaN, "seed": -Infinity'),
    "NaN in a message": with_first('{"role": "user", "score": NaN}'),
    "numbers that do not survive parsing": with_first(
        f'{{"role": "user", "n": [1.50, 1e400, {"9" * 5000}]}}'
    ),
    "an escaped lone surrogate": with_first('{"role": "user", "content": "\\ud83d"}'),
    "a raw line break in a string": with_first('{"role": "user", "content": "a\nb"}'),
    "JSON inside a message": with_first(json.dumps(user(request(dialogue(2))))),
    "items of any type": with_first(
        'null, 7, "text", {}, {"role": ["user"]}, {"role": "user", "content": [[]]}'
    ),
    "duplicate keys": lambda history: request(history, before='"messages": [{"role": "user"}], '),
    "duplicate keys in a message": with_first('{"role": "user", "role": "assistant"}'),
    "text outside ASCII": lambda history: request(history, before='"é😀": "😀", ').replace('"q', '"😀q'),
}


@pytest.mark.parametrize("form", READABLE)
def test_odd_json_is_bounded_and_comes_back_byte_for_byte(form, caplog):
    text = play(READABLE[form]).attributes["input.value"]
    assert len(json.loads(text, strict=False, parse_int=str)["messages"]) <= 3
    assert not caplog.records


UNREADABLE = {
    "cut short": lambda history: request(history)[:-20],
    "cut after the list": lambda history: request(history)[:-1],
    "a trailing comma": lambda history: request(history).replace("}]", "},]"),
    "a missing comma": lambda history: request(history).replace("}, {", "} {"),
    "text after the end": lambda history: request(history) + " {}",
    "100,000 levels in a message": with_first("[" * 100_000 + "]" * 100_000),
    "100,000 levels beside the list": lambda history: request(
        history, after=', "x": ' + "[" * 100_000 + "]" * 100_000
    ),
}


@pytest.mark.parametrize("form", UNREADABLE)
def test_unreadable_json_goes_out_unchanged_with_one_log_line(form, caplog):
    span = play(UNREADABLE[form])
    assert span.attributes["input.value"] == UNREADABLE[form](dialogue(5))
    assert [record.getMessage()[:34] for record in caplog.records] == ["input.value is exported as it came"]
    assert "q1" not in caplog.text


@pytest.mark.parametrize(
    "value", ["plain words", repr, 7, 1.5, True, b"\xff", (1, 2), "", "[]", "{}", "null"]
)
def test_an_input_that_holds_no_history_is_no_problem(value, caplog):
    play(value if callable(value) else lambda history: value)


def test_json_cut_by_a_length_limit_leaves_the_flat_list_bounded():
    provider = TracerProvider(span_limits=SpanLimits(max_attribute_length=300), shutdown_on_exit=False)
    span = play(request, turns=(2, 3, 4, 5, 6), provider=provider)
    assert span.attributes["input.value"] == request(dialogue(6))[:300]


ODD_KEYS = [
    "01.message.role",
    "-1.message.role",
    "x.message.role",
    "2",
    "3.",
    "٣.message.role",
    "9" * 5000 + ".a",
]


@pytest.mark.parametrize("key", ODD_KEYS, ids=range(len(ODD_KEYS)))
def test_a_key_with_an_odd_index_stays_where_it_is(key):
    rig, odd = Rig(), {f"llm.input_messages.{key}": "odd"}
    for turn in (3, 4, 5):
        span = rig.emit(odd | llm_attributes(dialogue(turn)))
    assert span.attributes["freshspan.omitted"] == 7
    assert dict(span.attributes).items() >= odd.items()
    rig.assert_restores()


@pytest.mark.parametrize("index", [lambda n: 2 * n + 5, lambda n: 10**15 + n], ids=["holes", "huge"])
def test_sparse_indices_are_made_dense_and_come_back(index):
    rig = Rig()
    for turn in (3, 4, 5):
        keyed = [(key.split(".", 3), value) for key, value in flat(dialogue(turn)).items()]
        sparse = {f"llm.input_messages.{index(int(key[2]))}.{key[3]}": value for key, value in keyed}
        span = rig.emit({"openinference.span.kind": "LLM", **sparse})
    assert len(flat_messages(span)) == 3
    rig.assert_restores()


@pytest.mark.parametrize(
    "order", [sorted, reversed, lambda items: sorted(items, key=lambda item: item[0][::-1])]
)
def test_attributes_may_come_in_any_order(order):
    rig = Rig()
    for turn in range(3, 9):
        span = rig.emit(dict(order(llm_attributes(dialogue(turn)).items())))
    assert [message["message.content"] for message in flat_messages(span)] == ["Be brief.", "a7", "q8"]
    rig.assert_restores()


def test_values_that_are_equal_in_python_but_of_another_type_are_different_messages():
    rig = Rig(window="delta")
    for turn, value in enumerate([1, 1, 1, True, 1.0, "1", b"1", (1,), (True,), 0.0, -0.0], 3):
        rig.emit({**llm_attributes(dialogue(turn)), "llm.input_messages.1.message.odd": value})
    values = [
        [repr(span.attributes.get("llm.input_messages.1.message.odd")) for span in spans]
        for spans in (freshspan.restore(rig.spans), rig.stock.delivered)
    ]
    assert values[0] == values[1]


def over_otlp(spans):
    return list(decode(encode_spans(spans)))


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param({"llm.input_messages.1.message.name": "\ud83d"}, id="surrogate in a flat field"),
        pytest.param({"llm.input_messages.1.message.count": 2**70}, id="huge integer in a flat field"),
        pytest.param(
            {"input.value": request(dialogue(3), after=', "user": "\ud83d"')}, id="surrogate beside"
        ),
        pytest.param(
            {"input.value": request(dialogue(3)).replace("q2", "\ud83d")}, id="surrogate in a message"
        ),
        pytest.param({"metadata": '{"name": "\ud83d"}'}, id="surrogate in metadata"),
    ],
)
@pytest.mark.parametrize("when", [0, 1, 2])
def test_no_span_depends_on_an_attribute_that_the_encoder_drops(spoil, when):
    rig = Rig()
    for call, turn in enumerate([2, 2, 3, 4, 5][2 - when :]):
        span = rig.emit(llm_attributes(dialogue(turn)) | (spoil if call == when else {}))
    assert len(raw_messages(span)) == len(flat_messages(span)) == 3
    assert_same(freshspan.restore(over_otlp(rig.spans)), over_otlp(rig.stock.delivered))
