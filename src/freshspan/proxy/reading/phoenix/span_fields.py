"""The values that Phoenix's GraphQL API gives for the fields of a span that hold its content."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from freshspan.proxy.reading.phoenix.examples import changed_parts
from freshspan.proxy.reading.phoenix.selections import Field
from freshspan.proxy.reading.phoenix.whole_span import METADATA_MISSING, WholeSpan
from freshspan.proxy.reading.stamps import stamped

#: In place of a value: the reply already has the right one.
UNCHANGED = object()

TRUNCATED_CHARACTERS = 100
_UNCHECKED = "[freshspan: lookup failed, text may be missing] "
#: Every hole is a note in brackets, or lies inside JSON or a `repr`. So plain text costs no fetch.
_MAY_HAVE_HOLES = re.compile(r"""[\[{(]|^["']""")


def that_may_have_holes(holder: Mapping[str, Any], fields: Sequence[Field]) -> list[Field]:
    """Those of an object's fields that the reply itself does not show to be whole."""
    present = [field for field in fields if holder.get(field.key) is not None]
    if any(field.name == "attributes" and '"freshspan"' not in holder[field.key] for field in present):
        return []
    return [field for field in present if _may_have_holes(holder[field.key], field)]


def _may_have_holes(value: Any, field: Field) -> bool:
    if field.name == "metadata":
        return "freshspan" in value
    if field.name in ("attributes", "events", "asExampleRevision"):
        return True
    return any(isinstance(text, str) and _MAY_HAVE_HOLES.search(text) for text in value.values())


def restored_value(whole: WholeSpan, holder: Mapping[str, Any], field: Field) -> Any:
    """What `write` takes. Of an object, only the members that are both selected and known here."""
    if field.name == "asExampleRevision":
        marked = _marked_metadata(holder[field.key], field, whole.outcome.missing)
        return _selected(field, changed_parts(whole) | marked)
    if not whole.outcome.restored:
        return UNCHANGED
    if field.name == "attributes":
        return json.dumps(whole.nested)
    if field.name == "metadata":
        metadata = whole.brief.nested.get("metadata")
        return metadata if isinstance(metadata, str | None) else json.dumps(metadata)
    if field.name == "events":
        if whole.record["events"] == whole.stored.record["events"]:
            return UNCHANGED
        return [_selected(field, _event(event)) for event in whole.record["events"]]
    return _selected(field, _input_or_output(whole, field.name))


def write(holder: dict[str, Any], field: Field, value: Any) -> None:
    if value is UNCHANGED:
        return
    shown = holder[field.key]
    if isinstance(value, dict):
        # A member that the reply lacks was left out by @skip or @include.
        shown.update({key: member for key, member in value.items() if key in shown})
    elif isinstance(value, list):
        # Several selections may write to one list, each its own members.
        earlier = shown if len(shown) == len(value) else [{}] * len(value)
        holder[field.key] = [old | new for old, new in zip(earlier, value, strict=True)]
    else:
        holder[field.key] = value


def mark_as_unchecked(holder: dict[str, Any], field: Field, reason: str) -> None:
    """For a field that may have holes, of a span that could not be looked up."""
    shown = holder[field.key]
    if field.name == "asExampleRevision":
        write(holder, field, _selected(field, _marked_metadata(shown, field, "unknown")))
    elif field.name == "attributes":
        holder[field.key] = stamped(shown.encode(), reason).decode()
    elif field.name == "metadata" and shown.startswith("{"):
        holder[field.key] = json.dumps({**json.loads(shown), METADATA_MISSING: "unknown"})
    elif field.name in ("input", "output"):
        for key, name in field.members:
            if key in shown and name in ("value", "truncatedValue") and not shown[key].startswith(_UNCHECKED):
                shown[key] = _UNCHECKED + shown[key]
        write(holder, field, _selected(field, {"mimeType": "text"}))


def _selected(field: Field, members: Mapping[str, Any]) -> dict[str, Any]:
    return {key: members[name] for key, name in field.members if name in members}


def _input_or_output(whole: WholeSpan, name: str) -> dict[str, Any]:
    text = whole.text_of(name)
    is_long = len(text) > TRUNCATED_CHARACTERS
    is_json = whole.brief.record["attributes"].get(f"{name}.mime_type") == "application/json"
    return {
        "value": text,
        "truncatedValue": f"{text[: TRUNCATED_CHARACTERS - 3]}..." if is_long else text,
        "mimeType": "json" if is_json else "text",
    }


def _event(event: Mapping[str, Any]) -> dict[str, Any]:
    return {**event, "__typename": "SpanEvent", "message": event["attributes"].get("exception.message") or ""}


def _marked_metadata(example: Mapping[str, Any], field: Field, missing: int | str) -> dict[str, Any]:
    shown = (example[key] for key, name in field.members if name == "metadata" and key in example)
    return {"metadata": {**next(shown, {}), METADATA_MISSING: missing}} if missing else {}
