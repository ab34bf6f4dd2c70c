"""Read a part that holds an image, a recording or a file."""

import base64
from collections.abc import Mapping
from typing import Any

from freshspan.prompts.model import Media
from freshspan.prompts.values import first, word

MEDIA_TYPES = {
    *("image", "image_url", "input_image", "computer_screenshot", "audio", "input_audio", "video"),
    *("file", "input_file", "document", "blob", "uri"),
}
#: Members that hold the description proper, one inside the other.
MEDIA_MEMBERS = (
    *("image_url", "image", "input_audio", "audio", "video", "file", "document"),
    *("inline_data", "inlineData", "file_data", "fileData"),
)
_ADDRESSES = ("url", "uri", "file_uri", "fileUri", "file_url", "image_url", "image", "file_data", "file_id")
_KINDS = ("image", "audio", "video")
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def read_media(value: Mapping[str, Any], part_type: str) -> Media | None:
    """None if the part gives neither content nor an address."""
    fields, hints = dict(value), [part_type, word(value, "modality")]
    for _ in range(3):
        member = next((n for n in (*MEDIA_MEMBERS, "source") if isinstance(fields.get(n), Mapping)), None)
        if member:
            hints.append(member)
            fields |= fields.pop(member)
    if fields.get("type") == "text":
        # Anthropic's plain-text document: its `data` is not base64.
        fields["data"] = word(fields, "data").encode(errors="replace")

    url = word(fields, *_ADDRESSES)
    media_type = word(fields, "media_type", "mime_type", "mimeType", "mediaType")
    if url.startswith("data:"):
        media_type = url[5:200].partition(",")[0].partition(";")[0]
    kind = next((k for hint in (media_type, *hints) for k in _KINDS if k in hint), "file")
    if not media_type and (extension := word(fields, "format")):
        media_type = f"{'application' if kind == 'file' else kind}/{extension}"

    data = first(fields, "data", "base64", "bytes", "content")
    if isinstance(data, bytes):
        data = base64.b64encode(data).decode()
    if not url and isinstance(data, str):
        # Gemini's SDK writes the URL-safe alphabet, which a data URL does not use.
        url = f"data:{media_type or 'application/octet-stream'};base64,{data.translate(_FROM_URL_SAFE)}"
    name = word(fields, "filename", "title", "name")
    return Media(kind, url, media_type, name, word(fields, "detail")) if url else None
