"""Split the history where most spans have it: a JSON array that is an attribute, or a member of one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Raw, json

from freshspan.conventions import calls as keys
from freshspan.layout import Address
from freshspan.layout.lists import json_text
from freshspan.layout.lists.paths import Path
from freshspan.prompts.values import first, parsed

_split = json.Decoder(list[Raw] | dict[str, Raw]).decode


class UsualList(NamedTuple):
    address: Address
    #: The JSON text of each message.
    items: list[Raw]
    #: The rest of the request, parsed.
    request: Any


def usual_list(attributes: Mapping[str, Any]) -> UsualList | None:
    """Raises ValueError or RecursionError unless the attribute is a JSON array or object."""
    attribute = next((key for key in keys.USUAL_HISTORIES if key in attributes), "")
    text = attributes.get(attribute)
    if not isinstance(text, str):
        return None
    members = _split(text)
    path: Path = ()
    request: Any = None
    if isinstance(members, dict):
        name = next((name for name in keys.REQUEST_HISTORIES if name in members), None)
        if not name:
            return None
        request = {key: json.decode(member) for key, member in members.items() if key != name}
        members, path = _split(members[name]), (name,)
    elif attribute not in keys.REQUESTS:
        request = parsed(first(attributes, *keys.REQUESTS))
    if isinstance(members, list) and len(members) == 1 and _opens(members[0], "["):
        # LangChain sends a batch of one history.
        members, path = _split(members[0]), (*path, 0)
    if not isinstance(members, list) or not members or not _opens(members[0], "{"):
        return None
    return UsualList(Address(json_text.CODEC, attribute, path), members, request)


def _opens(text: Raw, bracket: str) -> bool:
    return memoryview(text)[0] == ord(bracket)
