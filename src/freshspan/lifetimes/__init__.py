"""Let reminders and superseded instructions leave an agent's history.

Unlike the rest of freshspan, these functions change what the model sees. They take OpenAI chat or
Anthropic messages, as dicts or as the SDKs' reply objects, never change their input, and need no tracer.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from freshspan.lifetimes.lifetime import KEY, Expiry, Lifetime, lifetime_of
from freshspan.lifetimes.messages import as_dict, field, is_whole_reply, results_of
from freshspan.lifetimes.pairing import pair_tool_calls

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
        expires: `"step"` keeps the message until an assistant message follows it, and `"turn"` until
            a user prompt does.
        tags: Names by which a later message's `keep_last` can drop this one.
        keep_last: Drop every earlier message that has one of these names in `tags` or `keep_last`.

    What is not given stays as an earlier `annotate` set it.
    """
    if not isinstance(field(message, "role"), str):
        raise TypeError(f"annotate takes a message with a role, and this {type(message).__name__} has none")
    given = {"expires": expires, "tags": tags, "keep_last": keep_last}
    members = lifetime_of(message).as_json() | {name: v for name, v in given.items() if v is not None}
    return as_dict(message) | {KEY: Lifetime.from_json(members).as_json()}


def prune(history: Iterable[Message], turn_ended: bool = False) -> list[Message]:
    """Return the messages that are still alive, annotations included: the history to store.

    With `turn_ended`, no expiring message is left.
    """
    alive = []
    over: set[Expiry] = {"step", "turn"} if turn_ended else set()
    superseded: set[str] = set()
    for message in reversed(list(history)):
        lifetime = lifetime_of(message)
        if lifetime.expires not in over and superseded.isdisjoint(lifetime.tags + lifetime.keep_last):
            alive.append(message)
        # A dead message still ends what came before it, so that it makes no difference how often a
        # history is pruned, and nothing comes back to life.
        superseded.update(lifetime.keep_last)
        if field(message, "role") == "assistant":
            over.add("step")
        elif _is_user_prompt(message, lifetime):
            over.add("turn")
    return alive[::-1]


def assemble(history: Iterable[object], turn_ended: bool = False, for_summary: bool = False) -> list[Any]:
    """Return the messages to send: pruned, without annotations, and with each tool call answered.

    Tool calls with no result and results with no call are dropped, and whatever sits between a call and
    its results moves to after them. A message that needs no change is returned as the same object.

    With `for_summary`, every expiring message is left out, so that no summary makes it permanent.
    """
    return pair_tool_calls([_bare(message) for message in prune(history, turn_ended or for_summary)])


def _is_user_prompt(message: object, lifetime: Lifetime) -> bool:
    is_reminder = lifetime.expires or lifetime.keep_last
    return field(message, "role") == "user" and not is_reminder and not results_of(message)


def _bare(message: object) -> object:
    if field(message, KEY, ...) is ... and not is_whole_reply(message):
        return message
    return {name: value for name, value in as_dict(message).items() if name != KEY}
