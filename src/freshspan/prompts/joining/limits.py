"""What the SDK's limits took from a prompt before any exporter saw it.

A span counts what was dropped, but does not say what it was. So a prompt is whole only where there is a sign
that something else went.
"""

from collections.abc import Mapping
from typing import Any

from freshspan.conventions import calls as keys
from freshspan.conventions.lists import FLAT_LISTS, FLAT_REPLIES
from freshspan.layout.lists import events, flat
from freshspan.prompts.model import Prompt
from freshspan.prompts.values import parsed
from freshspan.spans import Span

#: Under these limits, the SDK's own and that of OpenInference's provider, freshspan does not count messages.
_DEFAULT_LIMITS = (128, 10_000)
_MESSAGE_PREFIXES = tuple(f"{name}." for name in (*FLAT_LISTS, *FLAT_REPLIES))


def cut_by_limits(span: Span, prompt: Prompt) -> str:
    """Why the prompt is incomplete, or an empty text."""
    codec = prompt.address.codec if prompt.address else None
    if span.dropped_events and codec in (None, events.CODEC) and _may_lack_events(span, prompt):
        return f"the SDK's count limit dropped {span.dropped_events} of its events"
    if codec not in (None, flat.CODEC):
        return ""
    if span.dropped_attributes and not _spared_flat_messages(span, prompt):
        return f"the SDK's count limit dropped {span.dropped_attributes} of its attributes"
    if key := _cut_by_length(span, prompt):
        return f"a length limit cut its {key}"
    return ""


def _may_lack_events(span: Span, prompt: Prompt) -> bool:
    if not prompt.messages:
        return False
    if not prompt.address:
        # Events of an unknown name may be the messages.
        return any("role" in event.attributes for event in span.events)
    names = [event.name for event in span.events]
    places = [at for at, name in enumerate(names) if name in events.MESSAGE_EVENTS]
    if len(names) - len(places) - names.count(keys.CHOICE_EVENT) in _DEFAULT_LIMITS:
        # The other events fill the limit by themselves, so the messages did not count against it.
        return False
    # Some SDKs drop the oldest events, and others the newest. Both ends of the history must be there.
    is_unbroken = places[-1] - places[0] == len(places) - 1
    has_start = prompt.messages[0].is_instruction or (is_unbroken and places[0] > 0)
    has_end = is_unbroken and places[-1] < len(names) - 1
    return not (has_start and has_end)


def _spared_flat_messages(span: Span, prompt: Prompt) -> bool:
    """Whether the other attributes fill the limit by themselves, so that messages did not count."""
    if not prompt.address or prompt.address.attribute not in FLAT_LISTS:
        return False
    return sum(not key.startswith(_MESSAGE_PREFIXES) for key in span.attributes) in _DEFAULT_LIMITS


def _cut_by_length(span: Span, prompt: Prompt) -> str:
    """The attribute that shows that a length limit has cut the prompt, if there is one."""
    for key in (*keys.REQUESTS, "gen_ai.input.messages"):
        text = span.attributes.get(key)
        if isinstance(text, str) and text.startswith(('{"', '[{"')) and parsed(text) is text:
            # The limit is that text's length, so flat values that are shorter are whole.
            lengths = {len(value) for message in prompt.messages for value in _texts(message.value)}
            if not prompt.messages or len(text) in lengths:
                return key
    return ""


def _texts(fields: Any) -> list[str]:
    return [v for v in fields.values() if isinstance(v, str)] if isinstance(fields, Mapping) else []
