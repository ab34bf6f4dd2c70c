"""A dataframe as Phoenix sends it to its client: pandas's "table" JSON, in a multipart body."""

import json
from operator import itemgetter
from typing import Any

from freshspan.proxy.reading.exchange import encode

Row = dict[str, Any]

_PART_HEADING = b"\r\nContent-Type: application/json\r\n\r\n"


class Frame:
    """Rows are keyed by labels. A label is "POSITION_NAME", since an index and a column may share a name."""

    def __init__(self, text: bytes) -> None:
        table = json.loads(text)
        self._schema = table["schema"]
        self._fields = {field["name"]: field for field in self._schema["fields"]}
        self._changed: set[str] = set()
        #: How this server's pandas describes a column of text.
        self._text_type = {"type": "string"} | next(
            ({"extDtype": "str"} for field in self._fields.values() if field.get("extDtype") == "str"), {}
        )
        self.index: list[str] = self._schema["primaryKey"]
        self.rows: list[Row] = table["data"]

    @property
    def columns(self) -> dict[str, str]:
        """The label of each column's name."""
        return {label.partition("_")[2]: label for label in self._fields if label not in self.index}

    def column(self, name: str) -> str:
        """The label of a column that is about to be written to. It is added if it is new."""
        label = self.columns.get(name) or f"{len(self._schema['fields']) + len(self._changed)}_{name}"
        self._fields.setdefault(label, {})
        self._changed.add(label)
        return label

    def take(self, name: str) -> list[Any]:
        """Remove a column, and return its cells."""
        label = self.columns.get(name, "")
        self._fields.pop(label, None)
        return [row.pop(label, None) for row in self.rows]

    def sort_by(self, name: str) -> None:
        """Sort the rows by a column, and remove it."""
        self.rows = [
            row for _, row in sorted(zip(self.take(name), self.rows, strict=True), key=itemgetter(0))
        ]

    def drop_empty(self, prefix: str) -> None:
        """Phoenix has a column for an attribute only if some span has it."""
        for name, label in self.columns.items():
            if name.startswith(prefix) and all(row.get(label) is None for row in self.rows):
                self.take(name)

    def encode(self) -> bytes:
        fields = [
            {"name": label, **self._type_of(label)} if label in self._changed else field
            for label, field in self._fields.items()
        ]
        rows = [{label: row.get(label) for label in self._fields} for row in self.rows]
        return encode({"schema": self._schema | {"fields": fields}, "data": rows})

    def _type_of(self, label: str) -> dict[str, str]:
        """As pandas infers it. It calls a column of objects "string" too."""
        types = {type(row.get(label)) for row in self.rows}
        if types in ({int}, {bool}):
            return {"type": "integer" if int in types else "boolean"}
        types.discard(type(None))
        if types and types <= {int, float}:
            return {"type": "number"}
        return self._text_type if types == {str} else {"type": "string"}


def split_body(body: bytes) -> tuple[bytes, list[Frame]]:
    """The delimiter of a multipart body, and its frames."""
    delimiter = body[: body.index(b"\r\n")]
    return delimiter, [Frame(part.partition(b"\r\n\r\n")[2]) for part in body.split(delimiter)[1:-1]]


def join_body(delimiter: bytes, frames: list[Frame]) -> bytes:
    parts = (piece for frame in frames for piece in (delimiter, _PART_HEADING, frame.encode(), b"\r\n"))
    return b"".join([*parts, delimiter, b"--\r\n"])
