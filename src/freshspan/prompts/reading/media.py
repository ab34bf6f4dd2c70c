"""Read a part that holds an image, a recording or a file."""

import base64
from collections.abc import Mapping
from typing import Any

from freshspan.conventions import messages as names
from freshspan.prompts.model import Media
from freshspan.prompts.values import first, word

_WRAPPERS = (*names.MEDIA_WRAPPERS, "source")
_MAX_WRAPPERS = 3
_KINDS = ("image", "audio", "video")
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def read_media(value: Mapping[str, Any], part_type: str) -> Media | None:
    """None if the part gives neither content nor an address."""
    fields, wrappers = _unwrapped(value)
    address, data = _address_and_data(fields)
    media_type = word(fields, *names.MEDIA_TYPE)
    if address.startswith("data:"):
        media_type = address[5:200].partition(",")[0].partition(";")[0]
    hints = (media_type, part_type, word(value, "modality"), *wrappers)
    kind = next((kind for hint in hints for kind in _KINDS if kind in hint), "file")
    if not media_type and (extension := word(fields, "format")):
        media_type = f"{'application' if kind == 'file' else kind}/{extension}"
    url = address or _data_url(data, media_type)
    if not url:
        return None
    return Media(kind, url, media_type, word(fields, *names.MEDIA_NAME), word(fields, "detail"))


def _unwrapped(value: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The part's members together with those of its wrappers, and the names of the wrappers."""
    fields, wrappers = dict(value), []
    for _ in range(_MAX_WRAPPERS):
        if name := next((name for name in _WRAPPERS if isinstance(fields.get(name), Mapping)), None):
            wrappers.append(name)
            fields |= fields.pop(name)
    return fields, wrappers


def _address_and_data(fields: Mapping[str, Any]) -> tuple[str, Any]:
    address, data = word(fields, *names.MEDIA_ADDRESS), first(fields, *names.MEDIA_DATA)
    if fields.get("type") == "text":
        # Anthropic's plain-text document: its `data` is not base64.
        return address, word(fields, "data").encode(errors="replace")
    if not address and isinstance(data, str) and ":" in data[:8]:
        # Vercel's AI SDK has one member for content and for addresses. Base64 has no colon.
        return data, None
    return address, data


def _data_url(data: Any, media_type: str) -> str:
    if isinstance(data, bytes):
        data = base64.b64encode(data).decode()
    if not isinstance(data, str):
        return ""
    # Gemini's SDK writes the URL-safe alphabet, which a data URL does not use.
    return f"data:{media_type or 'application/octet-stream'};base64,{data.translate(_FROM_URL_SAFE)}"
