"""Tell the repeats step where a span's lists stand, once they are cut to their windows."""

from collections.abc import Sequence

from freshspan.engine.history import window
from freshspan.engine.repeats.settings import ListPlace, ListPlaces
from freshspan.layout.lists import SpanList, flat, path_in_text


def places_of(lists: Sequence[SpanList], kept: Sequence[Sequence[int]]) -> ListPlaces:
    in_json: dict[str, tuple[ListPlace, ...]] = {}
    flat_instructions: list[str] = []
    roles = ""
    for found, positions in zip(lists, kept, strict=True):
        instructions = 0
        # A list without roles is taken to end as the form before it does.
        if not window.is_opaque(found.outline.roles):
            # A system message further down may be a summary or a memory of the user, and does not count.
            opening = window.leading_instructions(found.outline.roles)
            roles = "".join(found.outline.roles[position] for position in positions)
            instructions = sum(position < opening for position in positions)
        codec, attribute, _ = found.address
        if codec == flat.CODEC:
            flat_instructions += (f"{attribute}.{index}." for index in range(instructions))
        if (path := path_in_text(found.address)) is not None:
            place = ListPlace(path, window.questions_and_last(roles), instructions)
            in_json[attribute] = (*in_json.get(attribute, ()), place)
    return ListPlaces(in_json, tuple(flat_instructions))
