"""Let reminders and superseded instructions leave an agent's history.

Unlike the rest of freshspan, these functions change what the model sees. They take OpenAI chat
messages, OpenAI Responses items or Anthropic messages, as dicts or as the SDKs' reply objects. They never
change their input, and need no tracer.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from freshspan.lifetimes.claude import fit_for_claude, without_thinking
from freshspan.lifetimes.lifetime import KEY, Expiry, Lifetime, is_user_prompt, lifetime_of
from freshspan.lifetimes.messages import as_dict, field, is_from_model, is_whole_reply, item_type
from freshspan.lifetimes.pairing import pair_tool_calls
from freshspan.lifetimes.shapes import require_known_shape

__all__ = ["Expiry", "annotate", "assemble", "prune"]

Message = TypeVar("Message")


def annotate(
    message: object,
    *,
    expires: Expiry | None = None,
    tags: Iterable[str] | None = None,
    keep_last: Iterable[str] | None = None,
) -> dict[str, Any]:
    """Return a copy of `message` with a lifetime, held as plain JSON under its `"freshspan"` key.

    Args:
        expires: `"step"` keeps the message until a reply of the model follows it, and `"turn"` until
            a user prompt does.
        tags: Names by which a later message's `keep_last` can drop this one.
        keep_last: Drop every earlier message that has one of these names in `tags` or `keep_last`.

    What is not given stays as an earlier `annotate` set it.
    """
    if not isinstance(field(message, "role"), str) and not item_type(message):
        raise TypeError(
            f"annotate takes a message with a role or a Responses item, not this {type(message).__name__}"
        )
    given = {"expires": expires, "tags": tags, "keep_last": keep_last}
    members = lifetime_of(message).as_json() | {name: v for name, v in given.items() if v is not None}
    return as_dict(message) | {KEY: Lifetime.from_json(members).as_json()}


def prune(history: Iterable[Message], turn_ended: bool = False) -> list[Message]:
    """Return the messages that are still alive, annotations included: the history to store.

    With `turn_ended`, no expiring message is left. A reply loses its thinking blocks when a message that
    it was written after dies, because Claude refuses them from then on.

    Raises:
        TypeError: A message has another shape, such as Gemini's or LangChain's.
    """
    messages = list(history)
    for message in messages:
        require_known_shape(message)
    deaths = _deaths(messages, turn_ended)
    alive, edited_until = [], -1
    for position, message in enumerate(messages):
        if position in deaths:
            edited_until = max(edited_until, deaths[position])
        elif (kept := without_thinking(message) if position <= edited_until else message) is not None:
            alive.append(kept)
    return alive


def assemble(history: Iterable[object], turn_ended: bool = False, for_summary: bool = False) -> list[Any]:
    """Return the messages to send: pruned, without annotations, and in an order that providers accept.

    Tool calls with no result and results with no call are dropped, and whatever sits between a call and
    its results moves to after them. A message that needs no change is returned as the same object.

    With `for_summary`, every expiring message is left out, so that no summary makes it permanent.
    """
    alive = prune(history, turn_ended or for_summary)
    return fit_for_claude([_bare(message) for message in pair_tool_calls(alive)], alive)


def _deaths(history: Sequence[object], turn_ended: bool) -> dict[int, int]:
    """From the position of each dead message to that of the first message that ended its life."""
    deaths = {}
    expired_at: dict[Expiry | None, int] = {"step": len(history), "turn": len(history)} if turn_ended else {}
    superseded_at: dict[str, int] = {}
    for position in reversed(range(len(history))):
        message = history[position]
        lifetime = lifetime_of(message)
        ends = [expired_at.get(lifetime.expires), *map(superseded_at.get, lifetime.tags + lifetime.keep_last)]
        if reached := [end for end in ends if end is not None]:
            deaths[position] = min(reached)
        # A dead message still ends what came before it, so that it makes no difference how often a
        # history is pruned, and nothing comes back to life.
        superseded_at.update(dict.fromkeys(lifetime.keep_last, position))
        if is_from_model(message):
            expired_at["step"] = position
        elif is_user_prompt(message):
            expired_at["turn"] = position
    return deaths


def _bare(message: object) -> object:
    if field(message, KEY, ...) is ... and not is_whole_reply(message):
        return message
    return {name: value for name, value in as_dict(message).items() if name != KEY}
