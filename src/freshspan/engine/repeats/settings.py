"""What decides the rule for one attribute: what kind of span it is on, and what its key says."""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from freshspan.conventions import texts
from freshspan.conventions.kinds import Kind
from freshspan.engine.repeats.pool import Level
from freshspan.layout.lists.paths import Path


class Setting(NamedTuple):
    """What the rules need to know of a span."""

    #: `Kind.TOOL` also stands for retrievers, rerankers and embeddings.
    kind: Kind
    #: Whether it has no local parent.
    is_root: bool
    #: Whether a ledger holds its history, and whether it is that ledger's first call.
    has_ledger: bool
    is_fresh: bool
    #: Whether its tools stand where viewers read them. Any other copy of them may then go.
    has_viewed_tools: bool
    #: Whether its raw reply is one of the Responses API, which repeats the request's tools.
    reply_repeats_tools: bool = False

    @property
    def is_call(self) -> bool:
        return self.kind is Kind.CALL

    @property
    def is_summary(self) -> bool:
        """Whether a viewer's tables show its input and output."""
        return self.is_root or self.kind is Kind.AGENT


class ListPlace(NamedTuple):
    """A list that a ledger numbers, inside one attribute's JSON text."""

    path: Path
    #: The turn's question and the last message, counted from the end.
    latest_messages: tuple[int, ...]
    #: How many of its first messages are the instructions that open the history.
    instructions: int


class ListPlaces(NamedTuple):
    """Where the lists that a ledger numbers stand on a span, once they are cut to their windows."""

    #: Those in JSON text, by attribute.
    in_json: Mapping[str, tuple[ListPlace, ...]] = {}
    #: How the keys of the flat messages begin that are instructions.
    flat_instructions: tuple[str, ...] = ()


class Form(IntEnum):
    """How viewers such as Phoenix treat an attribute."""

    #: One field of a message or tool, which they show as such: `llm.input_messages.0.message.content`.
    VIEWED_FLAT = auto()
    #: JSON that they show as messages or tools: `gen_ai.input.messages`.
    VIEWED_JSON = auto()
    #: Anything else, which they show as text or not at all: `input.value`.
    RAW = auto()


class AttributeFacts(NamedTuple):
    """What the rules need to know of an attribute."""

    key: str
    form: Form
    lists: tuple[ListPlace, ...]
    #: Whether it is a field of a flat message, or of a message event, that holds instructions.
    is_in_instructions: bool


def form_of(key: str, in_viewed_event: bool) -> Form:
    if key.startswith(texts.VIEWED_FLAT) or (in_viewed_event and key not in texts.VIEWED_JSON):
        return Form.VIEWED_FLAT
    return Form.VIEWED_JSON if key in texts.VIEWED_JSON or key in texts.VIEWED_TOOLS else Form.RAW


def level_of(attribute: AttributeFacts, span: Setting) -> Level:
    if not span.is_call:
        return Level.OTHER_SPAN
    return Level.CALL if attribute.form is Form.RAW else Level.VIEWED
