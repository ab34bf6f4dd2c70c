"""Read a part that holds an image, a recording or a file."""

import base64
from collections.abc import Mapping
from typing import Any

from freshspan.conventions import messages as names
from freshspan.prompts.model import Media
from freshspan.prompts.values import first, word

_WRAPPERS = (*names.MEDIA_WRAPPERS, "source")
_KINDS = ("image", "audio", "video")
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def read_media(value: Mapping[str, Any], part_type: str) -> Media | None:
    """None if the part gives neither content nor an address."""
    fields, hints = dict(value), [part_type, word(value, "modality")]
    for _ in range(3):
        member = next((n for n in _WRAPPERS if isinstance(fields.get(n), Mapping)), None)
        if member:
            hints.append(member)
            fields |= fields.pop(member)
    if fields.get("type") == "text":
        # Anthropic's plain-text document: its `data` is not base64.
        fields["data"] = word(fields, "data").encode(errors="replace")

    url, data = word(fields, *names.MEDIA_ADDRESS), first(fields, *names.MEDIA_DATA)
    if not url and isinstance(data, str) and ":" in data[:8]:
        # Vercel's AI SDK has one member for content and for addresses. Base64 has no colon.
        url = data
    media_type = word(fields, *names.MEDIA_TYPE)
    if url.startswith("data:"):
        media_type = url[5:200].partition(",")[0].partition(";")[0]
    kind = next((k for hint in (media_type, *hints) for k in _KINDS if k in hint), "file")
    if not media_type and (extension := word(fields, "format")):
        media_type = f"{'application' if kind == 'file' else kind}/{extension}"

    if isinstance(data, bytes):
        data = base64.b64encode(data).decode()
    if not url and isinstance(data, str):
        # Gemini's SDK writes the URL-safe alphabet, which a data URL does not use.
        url = f"data:{media_type or 'application/octet-stream'};base64,{data.translate(_FROM_URL_SAFE)}"
    name = word(fields, *names.MEDIA_NAME)
    return Media(kind, url, media_type, name, word(fields, "detail")) if url else None
