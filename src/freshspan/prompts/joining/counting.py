"""Count each model call once, although a framework's instrumentor and its client's may both record it.

One span may be inside the other. If the framework does not make its span the current one, the two stand
side by side, or even in different traces, and only their times and their content connect them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.expiring import Expiring
from freshspan.prompts.joining.tree import Tenant
from freshspan.prompts.model import text_of
from freshspan.prompts.values import first, parsed
from freshspan.spans.ancestry import SpanKey, key_of

#: How many running calls with the same question and answer a call is compared with.
_TRIED = 16


def each_once(
    keys: Sequence[SpanKey], enclosing: Mapping[SpanKey, SpanKey], read: Callable[[SpanKey], Call]
) -> Iterator[Call]:
    """The calls of these spans, which are in order. `enclosing` gives the call that one is inside."""
    given = set(keys) if enclosing else set()
    outer = {key: enclosing[key] for key in keys if enclosing.get(key) in given}
    inner: dict[SpanKey, list[SpanKey]] = {}
    for key, around in outer.items():
        inner.setdefault(around, []).append(key)
    counts: dict[SpanKey, bool] = {}
    running = Expiring[list[_Sketch]]()
    for key in keys:
        if key not in counts and (key in inner or key in outer):
            counts |= _judge_nested(key, outer, inner, read)
        if counts.pop(key, True):
            call = read(key)
            if not _only_prepares(call) and not _repeats_running(_Sketch.of(call), running):
                yield call


def asks_alongside(earlier: Call, later: Call) -> bool:
    """Whether a call was still running when another asked the same: its twin, or a parallel try."""
    is_running = earlier.span.end_time > later.span.start_time
    return is_running and _Sketch.of(earlier).question == _Sketch.of(later).question


class _Sketch(Struct, gc=False):
    """Enough of a call to know it again. Content is held as hashes, which are 0 where there is none."""

    key: SpanKey
    parent_id: int
    end_time: int
    tenant: Tenant
    question: int
    answer: int
    length: int
    response_id: str
    model: str
    #: What two records of one call agree on, where both have it.
    facts: tuple[object, ...]
    #: Of two records of one call, the one that tells more is kept.
    merit: tuple[bool, ...]
    #: The names of the spans that have recorded this call.
    names: tuple[str, ...]

    @classmethod
    def of(cls, call: Call) -> "_Sketch":
        span, prompt, reply = call.span, call.prompt, call.prompt.reply
        last, tenant = call.dialogue[-1] if prompt.messages else None, call.caller.tenant
        said = last and (
            last.role,
            text_of(last.tool_results[0].parts if last.role == "tool" else last.parts),
        )
        call_id = reply.tool_calls[0].id if reply and reply.tool_calls else None
        return cls(
            key_of(span),
            span.parent_id,
            span.end_time,
            tenant,
            0 if call.is_hidden else hash(said or call.problem),
            hash((reply.text, *[each.name for each in reply.tool_calls])) if reply else 0,
            len(prompt.messages),
            prompt.response_id,
            prompt.model.rpartition("/")[2],
            (tenant.user, tenant.session, prompt.response_id, call_id, prompt.tokens.completion),
            (not call.problem, prompt.address is not None, reply is not None),
            (span.name,),
        )


def _judge_nested(
    key: SpanKey,
    outer: Mapping[SpanKey, SpanKey],
    inner: Mapping[SpanKey, list[SpanKey]],
    read: Callable[[SpanKey], Call],
) -> dict[SpanKey, bool]:
    """Whether each of the calls that are nested with this one counts."""
    while key in outer:
        key = outer[key]
    family = [key]
    for each in family:
        family += inner.get(each, ())
    kept: dict[SpanKey, list[_Sketch]] = {}
    for each in reversed(family):
        below = [sketch for child in inner.get(each, ()) for sketch in kept.pop(child)]
        kept[each] = _distinct(_Sketch.of(read(each)), below)
    return dict.fromkeys(family, False) | {sketch.key: True for sketch in kept[key]}


def _distinct(outer: _Sketch, inner: list[_Sketch]) -> list[_Sketch]:
    shown = [each for each in inner if each.question]
    if not outer.question:
        return shown or inner or [outer]
    if not any(each.question == outer.question or 0 != each.answer == outer.answer for each in shown):
        return [outer, *shown]
    # Around several calls, the outer span stands for a loop or for retries, and is no call of its own.
    return shown if len(shown) > 1 else [max(outer, shown[0], key=lambda each: each.merit)]


def _repeats_running(call: _Sketch, running: Expiring[list[_Sketch]]) -> bool:
    if not call.question and not call.response_id:
        return False
    sign = hash((call.question or call.response_id, call.answer))
    alike = running.get(sign, call.key[2], call.end_time, list)
    for earlier in alike:
        if earlier.end_time > call.key[2] and _is_twin(earlier, call):
            earlier.names += call.names
            return True
    alike[:] = [*alike[1 - _TRIED :], call]
    return False


def _is_twin(earlier: _Sketch, later: _Sketch) -> bool:
    """Parallel calls, such as votes, may be alike too. But one instrumentor names all its spans alike."""
    ours, theirs = earlier.tenant, later.tenant
    if any(a and b and a != b for a, b in zip(earlier.facts, later.facts, strict=True)):
        return False
    # One may name the model that was asked for, and the other its dated version.
    if not (earlier.model.startswith(later.model) or later.model.startswith(earlier.model)):
        return False
    if ours.resource != theirs.resource and bool(ours.session) == bool(theirs.session):
        return False
    if later.names[0] not in earlier.names:
        return True
    is_sibling = earlier.key[0] == later.key[0] and earlier.parent_id == later.parent_id
    is_alone = len(earlier.names) == 1
    return is_sibling and is_alone and earlier.length == later.length and later.end_time <= earlier.end_time


def _only_prepares(call: Call) -> bool:
    """LlamaIndex marks as a model call the step that builds a request, whose output is that request."""
    if call.prompt.reply or call.prompt.tokens.prompt:
        return False
    return first(parsed(call.span.attributes.get("output.value")), "messages") is not None
