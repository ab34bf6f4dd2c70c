"""Lay a call out for reading. Whoever prints the lines makes them safe for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from freshspan.conventions import calls as keys
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.model import Media, Message, Other, Part, Reasoning, Text, Tokens, ToolCall
from freshspan.prompts.values import timestamp
from freshspan.prompts.wording import counted

Look = Literal["plain", "heading", "quiet", "warning", "added", "removed"]

#: Content is always indented, so that none of it can pass for a heading or a gap.
INDENT = "    "


class Line(NamedTuple):
    #: A line break in it came from a name or an id, and is to be escaped like any control character.
    text: str = ""
    look: Look = "plain"


def number_range(first: int, last: int) -> str:
    return f"[{first}]" if first == last else f"[{first}-{last}]"


def numbers_of(call: Call) -> list[int]:
    """Each message's number in the whole history, from 1."""
    return list(accumulate(1 + call.gaps.get(index, 0) for index in range(len(call.prompt.messages))))


def _carried(call: Call) -> set[int]:
    """The numbers of the messages that the stored span holds itself."""
    own = numbers_of(call)[call.held :]
    state = call.restored.lists.get(call.prompt.address) if call.prompt.address and not call.held else None
    return {position + 1 for position in state.carried}.intersection(own) if state else set(own)


def header(call: Call, number: int | None = None) -> Iterator[Line]:
    """`number` is the call's place in its conversation."""
    prompt = call.prompt
    facts = [
        f"call {number}" if number else "",
        counted(len(prompt.messages) + sum(call.gaps.values()) + call.unplaced, "message"),
        f"{len(_carried(call)):,} on this span",
        _state(call),
    ]
    yield Line(", ".join(filter(None, facts)), "warning" if call.problem else "heading")
    about = [
        f"span {call.span_id} ({call.span.name})",
        prompt.model,
        timestamp(call.span.start_time),
        _tokens(prompt.tokens),
    ]
    yield Line(", ".join(filter(None, about)), "quiet")
    yield from _tools(call)
    if continued := prompt.previous_response_id or prompt.conversation_id:
        yield Line(f"continues {continued}, whose history the provider holds", "quiet")
    elif call.held:
        yield Line("it recorded only what is new; the earlier messages are from the calls before it", "quiet")
    if call.problem:
        yield Line(call.problem, "warning")
    if call.unplaced:
        yield Line("the place of the gap is not recorded, so the numbers below do not show it", "warning")


def _state(call: Call) -> str:
    restored = call.restored
    # A damaged span counts as lacking one thing, even where nothing is known to be missing.
    is_counted = restored.missing > 1 or call.gaps or call.unplaced or restored.with_holes or restored.lists
    if restored.missing and is_counted:
        return f"INCOMPLETE ({restored.missing:,} missing)"
    return "INCOMPLETE" if call.problem else "complete"


def _tokens(tokens: Tokens) -> str:
    counts = {"prompt": tokens.prompt, "reply": tokens.completion}
    known = [f"{count:,} {what}" for what, count in counts.items() if count is not None]
    return f"{' + '.join(known)} tokens" if known else ""


def _tools(call: Call) -> Iterator[Line]:
    names = [tool.name for tool in call.prompt.tools if not tool.is_gap]
    missing = call.missing_from((*keys.TOOLS, *keys.FLAT_TOOLS))
    if missing or len(names) < len(call.prompt.tools):
        gap_text = f"MISSING: {counted(missing, 'tool') if missing else 'some tools'}"
        yield Line(f"tools: {', '.join([*names, gap_text])}", "warning")
    elif names:
        yield Line(f"tools: {', '.join(names)}", "quiet")


def whole_prompt(call: Call) -> Iterator[Line]:
    prompt, carried = call.prompt, _carried(call)
    for message in prompt.instructions:
        yield from block("[instructions]", message)
    if call.missing_from((keys.INSTRUCTIONS,)):
        yield Line()
        yield Line("[instructions] MISSING" + (" in part" if prompt.instructions else ""), "warning")
    number = 0
    for index, (number, message) in enumerate(zip(numbers_of(call), prompt.messages, strict=True)):
        if index in call.gaps:
            yield from gap(number - call.gaps[index], call.gaps[index])
        own = number in carried and len(carried) < len(prompt.messages)
        yield from block(title(number, message) + " (on this span)" * own, message)
    if len(prompt.messages) in call.gaps:
        yield from gap(number + 1, call.gaps[len(prompt.messages)])
    yield from reply(call)


def reply(call: Call) -> Iterator[Line]:
    if call.prompt.reply:
        yield from block("[reply]", call.prompt.reply)
    if call.span.error is not None:
        yield from (Line(), Line("[error]", "warning"))
        yield from (Line(INDENT + line) for line in _lines(call.span.error or "the call failed"))


def gap(first: int, count: int) -> Iterator[Line]:
    yield Line()
    yield Line(f"{number_range(first, first + count - 1)} MISSING: {counted(count, 'message')}", "warning")


def title(number: int, message: Message) -> str:
    return f"[{number}] {message.role}" + (f" {message.name}" if message.name else "")


def block(heading: str, message: Message) -> Iterator[Line]:
    yield Line()
    yield Line(heading, "heading")
    yield from (Line(INDENT + line if line else "") for line in content(message.parts))


def content(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Text):
            yield from _lines(part.text)
        elif isinstance(part, Reasoning):
            yield from _labelled("<reasoning>", _lines(part.text or "(encrypted)"))
        elif isinstance(part, Media):
            yield _media(part)
        elif isinstance(part, Other):
            yield from _labelled(f"<{part.type or 'data'}>", _lines(part.text))
        elif isinstance(part, ToolCall):
            yield from _labelled(_tag("call", part.name, part.id), _lines(part.arguments))
        else:
            label = _tag("error from" if part.is_error else "result of", part.name, part.call_id)
            yield from _labelled(label, content(part.parts))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _tag(*words: str) -> str:
    return f"<{' '.join(filter(None, words))}>"


def _labelled(label: str, lines: Iterable[str]) -> Iterator[str]:
    yield label
    yield from (f"  {line}" if line else "" for line in lines)


def _media(media: Media) -> str:
    where = media.url
    if where.startswith("data:"):
        where = counted(len(where.partition(",")[2].rstrip("=")) * 3 // 4, "byte")
    return _tag(media.kind, media.name, media.media_type, where)
