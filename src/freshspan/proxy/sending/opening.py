"""Open the sealed spans that the engine has a use for: GenAI spans and their ancestors."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.conventions.kinds import MARK_EVENTS, NAMESPACES
from freshspan.conventions.signs import protobuf_has_sign
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, origin_of, view
from freshspan.proxy.sending.sealed import Envelope, SealedSpan
from freshspan.spans import Origin, Span


def _any_of(words: Iterable[str]) -> bytes:
    return "|".join(map(re.escape, words)).encode()


#: A tag and a length, then an attribute's key or an event's name. A false match only opens a span in vain.
_GENAI_KEY = re.compile(rb"\n.(?:%b)" % _any_of(NAMESPACES), re.DOTALL)
_GENAI_EVENT = re.compile(rb"\x12.(?:gen_ai\.|(?i:%b))" % _any_of(MARK_EVENTS), re.DOTALL)


def mentions_genai(data: bytes) -> bool:
    """Whether the engine has a use for this encoded span, or for any span of this encoded request."""
    return bool(_GENAI_KEY.search(data) or _GENAI_EVENT.search(data) or protobuf_has_sign(data))


def open_genai(spans: Sequence[SealedSpan]) -> tuple[list[tuple[SealedSpan, Span]], list[SealedSpan]]:
    """The GenAI spans and their ancestors, each with its view, and then the rest. Both keep their order."""
    by_id = {(span.trace_id, span.span_id): at for at, span in enumerate(spans)}
    wanted: set[int] = set()
    for start in (at for at, span in enumerate(spans) if mentions_genai(span.encoded)):
        at: int | None = start
        while at is not None and at not in wanted:
            wanted.add(at)
            at = by_id.get((spans[at].trace_id, spans[at].parent_id))
    origins: dict[Envelope, Origin] = {}
    opened, rest = [], []
    for at, span in enumerate(spans):
        if at in wanted and (its_view := _open(span, origins)):
            opened.append((span, its_view))
        else:
            rest.append(span)
    return opened, rest


def _open(span: SealedSpan, origins: dict[Envelope, Origin]) -> Span | None:
    if (len(span.trace_id), len(span.span_id)) != (TRACE_ID_BYTES, SPAN_ID_BYTES):
        return None
    envelope = span.envelope
    with suppress(DecodeError):
        if envelope not in origins:
            resource, scope = (
                ResourceSpans.FromString(envelope.resource),
                ScopeSpans.FromString(envelope.scope),
            )
            origins[envelope] = origin_of(resource, scope)
        return view(SpanMessage.FromString(span.encoded), origins[envelope])
    return None
