"""A span query's `explode` and `concat`, done as Phoenix does them, on arrays that have been restored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from freshspan.proxy.reading.phoenix.frames import Frame
from freshspan.proxy.reading.phoenix.whole_span import value_at

Query = Mapping[str, Any]


def keys_of(query: Query) -> dict[str, str]:
    """The array that the query explodes, and the one that it concatenates."""
    return {part: query[part]["key"] for part in ("explode", "concat") if query.get(part, {}).get("key")}


def apply(query: Query, frame: Frame, arrays: Mapping[str, Sequence[Any]]) -> None:
    """`arrays` has a cell for each row, under the names that `keys_of` gives."""
    renamed, labels = query.get("rename", {}), {}

    def labelled(cells: Mapping[str, Any]) -> dict[str, Any]:
        for name in (name for name in cells if name not in labels):
            labels[name] = frame.column(renamed.get(name, name))
        return {labels[name]: cell for name, cell in cells.items()}

    if "explode" in arrays:
        is_documents = query["explode"]["key"].removeprefix("attributes.") == "retrieval.documents"
        frame.index.append(frame.column("document_position" if is_documents else "position"))
    rows = []
    for at, row in enumerate(frame.rows):
        if "concat" in arrays and isinstance(array := arrays["concat"][at], list):
            row = row | labelled(_concatenated(query["concat"], array))
            rows += [] if "explode" in arrays else [row]
        if "explode" in arrays and isinstance(array := arrays["explode"][at], list):
            rows += (
                row | labelled(_exploded(query["explode"], item)) | {frame.index[1]: position}
                for position, item in enumerate(array)
                if isinstance(item, dict)
            )
    frame.rows = rows


def _exploded(explode: Query, item: Mapping[str, Any]) -> dict[str, Any]:
    fields = explode.get("kwargs")
    cells = ((name, value_at(item, key)) for name, key in fields.items()) if fields else _leaves("", item)
    return {name: cell for name, cell in cells if cell is not None}


def _leaves(prefix: str, members: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Unlike in a span's flat attributes, arrays stay whole."""
    for name, value in members.items():
        yield from _leaves(f"{prefix}{name}.", value) if isinstance(value, dict) else [(prefix + name, value)]


def _concatenated(concat: Query, array: Sequence[Any]) -> dict[str, str]:
    fields, separator = concat.get("kwargs"), concat.get("separator") or "\n\n"
    if not fields:
        return {concat["key"]: separator.join(map(str, array))}
    values = {name: [value_at(item, key) for item in array] for name, key in fields.items()}
    texts = {name: [str(value) for value in each if value is not None] for name, each in values.items()}
    return {name: separator.join(each) for name, each in texts.items() if each}
