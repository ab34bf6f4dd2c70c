"""Whatever the SDK accepts as a name, key or value arrives, as it does through the stock processor."""

import enum
import json
import logging
from collections import OrderedDict

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Link, SpanContext, Status, StatusCode

import freshspan
from support.chat import dialogue, llm_attributes, tool
from support.forms import FORMS
from support.rig import Rig

WINDOWS = ["turn", "delta", "full"]


@pytest.fixture(autouse=True)
def quiet_sdk():
    """The SDK's warnings quote lone surrogates, which pytest-xdist cannot pass on with a test's report."""
    logger = logging.getLogger("opentelemetry")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    yield
    logger.setLevel(level)


class Disguised:
    """Like an enum member, it prints as something other than its value."""

    def __str__(self):
        return "<str>"

    def __repr__(self):
        return "<repr>"

    def __format__(self, specification):
        return "<format>"


SUBCLASSES = {base: type("Subclass", (Disguised, base), {}) for base in (str, int, float, bytes)}


def as_subclass(value):
    return SUBCLASSES[type(value)](value)


def as_member(value):
    return enum.Enum("Choice", {"MEMBER": value}, type=type(value)).MEMBER


def dressed(value, dress):
    """The value with `dress` applied to each scalar in it."""
    if isinstance(value, list | tuple):
        return [dressed(item, dress) for item in value]
    if isinstance(value, dict):
        return {key: dressed(item, dress) for key, item in value.items()}
    return dress(value) if type(value) in SUBCLASSES else value


def dressed_attributes(attributes, dress):
    return {dress(key): dressed(value, dress) for key, value in attributes.items()}


def on_the_wire(span):
    """All that OTLP carries of a span, with its attributes sorted, or the encoder's error."""
    try:
        request = encode_spans([span])
    except Exception as error:
        return type(error)
    (encoded,) = request.resource_spans[0].scope_spans[0].spans
    for holder in (encoded, *encoded.events):
        holder.attributes.sort(key=lambda pair: pair.key)
    return request.SerializeToString()


def assert_like_stock(rig):
    restored = freshspan.restore(rig.sink.delivered)
    assert [span.context for span in restored] == [span.context for span in rig.stock.delivered]
    for span, original in zip(restored, rig.stock.delivered, strict=True):
        assert on_the_wire(span) == on_the_wire(original)
        assert span.attributes.keys() == original.attributes.keys()
        assert [event.name for event in span.events] == [event.name for event in original.events]


def in_any_class(values):
    return st.one_of(values, values.map(as_subclass), values.map(as_member))


LONG = "a text that is long enough to be left out when it is repeated, " * 4
TEXTS = st.one_of(
    st.text(max_size=8),
    st.sampled_from(["\ud800", "\0", "é" * 200, LONG, LONG + "\udfff", json.dumps([LONG]), "LLM", "chat"]),
)
SCALARS = st.one_of(
    in_any_class(TEXTS),
    in_any_class(st.integers() | st.sampled_from([2**63, -(2**70)])),
    in_any_class(st.floats()),
    in_any_class(st.binary(max_size=4)),
    st.sampled_from([None, True, False, bytearray(b"x"), enum.Enum("Bare", "A").A, object(), range(2)]),
)
#: Attributes that freshspan reads, and so must expect anything under.
TELLING_KEYS = [
    *("session.id", "user.id", "gen_ai.conversation.id", "gen_ai.agent.name", "openinference.span.kind"),
    *("gen_ai.operation.name", "metadata", "input.value", "output.value", "gen_ai.input.messages"),
    *("gen_ai.system_instructions", "gen_ai.tool.definitions", "llm.tools.0.tool.json_schema", "content"),
    *("llm.input_messages.1.message.role", "llm.input_messages.1.message.content", "role"),
]
KEYS = in_any_class(st.sampled_from(TELLING_KEYS) | TEXTS) | st.sampled_from([None, 7, b"key"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=2).map(OrderedDict),
    ),
    max_leaves=5,
)
ATTRIBUTES = st.dictionaries(KEYS, VALUES, max_size=3)
NAMES = st.one_of(
    in_any_class(TEXTS | st.sampled_from(["compaction", "gen_ai.user.message", "gen_ai.choice"])),
    st.sampled_from([None, 7, b"name"]),
)
WRITERS = [
    lambda history: (llm_attributes(history, [tool("search")]), ()),
    *(form.write for form in FORMS.values()),
]
ODD_SPANS = st.fixed_dictionaries(
    {
        "name": NAMES,
        "attributes": ATTRIBUTES,
        "events": st.lists(st.tuples(NAMES, ATTRIBUTES), max_size=2),
        "error": st.none() | in_any_class(TEXTS),
        "dress": st.sampled_from([lambda value: value, as_subclass]),
    }
)


def emit(tracer, content, odd):
    attributes, events = content
    link = Link(SpanContext(1, 1, True), odd["attributes"])
    span = tracer.start_span(odd["name"], links=[link])
    span.set_attributes(dressed_attributes(attributes, odd["dress"]))
    span.set_attributes(odd["attributes"])
    for name, body in events:
        span.add_event(odd["dress"](name), dressed_attributes(body, odd["dress"]))
    for name, body in odd["events"]:
        span.add_event(name, body)
    if odd["error"] is not None:
        span.set_status(Status(StatusCode.ERROR, odd["error"]))
    span.end()


@pytest.mark.parametrize("window", WINDOWS)
# Shrinking an example of this size takes minutes.
@settings(max_examples=70, phases=[Phase.generate])
@given(
    write=st.sampled_from(WRITERS),
    odd_spans=st.lists(ODD_SPANS, min_size=2, max_size=4),
    around=st.tuples(NAMES, ATTRIBUTES),
    resource=st.dictionaries(in_any_class(st.just("service.name") | TEXTS), SCALARS, max_size=2),
)
def test_the_same_spans_arrive_and_restore_exactly(window, write, odd_spans, around, resource):
    provider = TracerProvider(resource=Resource(resource), shutdown_on_exit=False)
    rig = Rig(batched=True, provider=provider, window=window)
    try:
        with rig.span(around[0], {"session.id": "s", **around[1]}):
            for turn, odd in enumerate(odd_spans, 2):
                emit(rig.tracer, write(dialogue(turn, padding=150)), odd)
    finally:
        provider.shutdown()
    assert_like_stock(rig)


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("dress", [as_subclass, as_member])
@pytest.mark.parametrize("form", ["one event per message", "JSON in an event", "opaque items"])
def test_subclasses_are_bounded_as_their_plain_values_are(window, dress, form):
    def omitted(dress_of_turn):
        rig = Rig(window=window)
        for turn in range(1, 5):
            attributes, events = FORMS[form].write(dialogue(turn, padding=150))
            dress = dress_of_turn(turn)
            with rig.span(dress("agent"), dressed_attributes({"session.id": "s", "user.id": 7}, dress)):
                events = [(dress(name), dressed_attributes(body, dress)) for name, body in events]
                rig.emit(dressed_attributes(attributes, dress), events)
        assert_like_stock(rig)
        return [span.attributes["freshspan.omitted"] for span in rig.spans if span.name == "call"]

    def plain(value):
        return value

    expected = omitted(lambda turn: plain)
    assert expected[-1] > 0
    assert omitted(lambda turn: dress) == expected
    assert omitted(lambda turn: dress if turn % 2 else plain) == expected


@pytest.mark.parametrize("key", ["session.id", "user.id", "service.name"])
def test_tenants_that_print_alike_stay_apart(key):
    rig = Rig()
    for turn, tenant in enumerate(map(as_subclass, ["ann", "bob"]), 1):
        resource = Resource({key: tenant} if key == "service.name" else {})
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(rig.processor)
        attributes = llm_attributes(dialogue(turn), session="s") | {key: tenant}
        provider.get_tracer("app").start_span("call", attributes=attributes).end()
    assert rig.freshness == "FF"


def test_a_mark_may_be_an_enum_member_and_so_may_its_session():
    rig = Rig()
    for turn in range(1, 5):
        if turn == 3:
            rig.emit({}, [(as_member("compaction"), {"session.id": as_member("s")})])
        if turn == 4:
            freshspan.mark_compaction(as_member("s"))
        with freshspan.agent(session_id=as_member("s"), tracer_provider=rig.provider):
            rig.call(dialogue(turn))
    assert rig.freshness == "FsFF"


def test_a_value_that_is_not_changed_stays_the_applications_own_object():
    """Zipkin's exporter writes `str(value)`."""
    rig, status = Rig(), as_member("paid")
    for turn in (1, 2):
        span = rig.emit(llm_attributes(dialogue(turn), session="s") | {"status": status})
    assert span.attributes["freshspan.omitted"] > 0
    assert span.attributes["status"] is status


def test_a_long_text_under_a_key_with_a_lone_surrogate_is_no_fault():
    rig = Rig(window="delta")
    for turn in (1, 2):
        rig.emit(llm_attributes(dialogue(turn), session="s") | {"input\ud800": LONG})
    assert_like_stock(rig)
