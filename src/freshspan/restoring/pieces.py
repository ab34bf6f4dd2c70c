"""The pieces that the spans of one pool give, and the filling of holes from them."""

from freshspan.layout.pieces import MAX_TEXT_BYTES, notes, quoting
from freshspan.restoring.templates import Hole, Quoted, Template, is_whole

#: Far more than export makes: pieces within pieces, and strings within strings.
_MAX_DEPTH = 120
#: How many copies with holes are kept of one piece from one attribute.
_MAX_COPIES = 8
_MAX_REMEMBERED_BYTES, _RECENT_POOLS = 8 * 2**20, 16


class FillsTooLarge(ValueError):
    """The holes would fill to more than any span that was exported."""


class PieceIndex:
    def __init__(self) -> None:
        #: By number, then by the attribute that gave it: each copy, after the time at which its span began.
        self._copies: dict[int, dict[str, list[tuple[int, Template]]]] = {}
        #: By the attribute that asked, then by number. None for a piece that is lacking, or being filled.
        self._filled: dict[str, dict[int, bytes | None]] = {}
        self._filled_bytes = 0
        self._room = self._most_filled_bytes = 0
        self._attribute = ""
        self._known: dict[int, bytes | None] = {}
        #: How many pieces the latest `fill` lacked.
        self.lacking = 0

    def add(self, number: int, attribute: str, began: int, template: Template) -> None:
        """Of an attribute's copies without holes, the earliest is kept, and then no other is needed."""
        copies = self._copies.setdefault(number, {}).setdefault(attribute, [])
        if copies and is_whole(copies[0][1]):
            if is_whole(template) and began < copies[0][0]:
                copies[0] = (began, template)
        elif is_whole(template):
            copies[:] = [(began, template)]
        elif (began, template) not in copies:
            copies.append((began, template))
            copies.sort(key=lambda copy: copy[0])
            # The earliest is the original, and the latest are catch-ups.
            del copies[1 : 1 + len(copies[_MAX_COPIES:])]
        self.forget_filled()

    def begin_span(self) -> None:
        self._room = MAX_TEXT_BYTES
        if self._filled_bytes > _MAX_REMEMBERED_BYTES:
            self.forget_filled()

    def fill(self, template: Template, attribute: str) -> bytes:
        """The text with every hole filled that can be. Raises `FillsTooLarge`.

        A copy from the same attribute is preferred: it went through the same redaction.
        """
        self.lacking, before = 0, self._filled_bytes
        self._attribute, self._known = attribute, self._filled.setdefault(attribute, {})
        # Pieces that are made on the way count too, or a few spans could fill the memory.
        self._most_filled_bytes = before + 8 * MAX_TEXT_BYTES
        text = self._joined(template, 0)
        self._room -= len(text)
        return text

    def forget_filled(self) -> None:
        self._filled.clear()
        self._filled_bytes = 0

    def _joined(self, template: Template, depth: int) -> bytes:
        parts, size = [], 0
        for part in template:
            if isinstance(part, Hole):
                pieces = [
                    self._known.get(number) or self._piece(number, depth + 1) for number in part.numbers
                ]
                found = list(filter(None, pieces))
                if part.stub in notes.EMPTY_VALUES:
                    found = [text for text in found if notes.emptied(text) == part.stub]
                self.lacking += len(pieces) - len(found)
                if size + sum(map(len, found)) + len(part.separator) * len(found) > self._room:
                    raise FillsTooLarge
                is_stub = part.stub and len(found) < len(pieces)
                part = part.stub if is_stub else part.separator.join([*found, b""])
            elif isinstance(part, Quoted):
                part = quoting.quote(part.style, self._joined(part.inside, depth + 1))
            parts.append(part)
            if (size := size + len(part)) > self._room:
                raise FillsTooLarge
        return b"".join(parts)

    def _piece(self, number: int, depth: int) -> bytes | None:
        if number in self._known or number not in self._copies or depth > _MAX_DEPTH:
            return None
        # Until it is filled, a piece that leads back to it finds it lacking.
        self._known[number], lacking = None, self.lacking
        by_attribute = self._copies[number]
        others = (copy for name, copies in by_attribute.items() if name != self._attribute for copy in copies)
        ranked = sorted(others, key=lambda copy: (not is_whole(copy[1]), copy[0]))
        for _, template in (*by_attribute.get(self._attribute, ()), *ranked):
            self.lacking = 0
            text = self._joined(template, depth)
            if not self.lacking:
                self._known[number] = text
                self._filled_bytes += 0 if is_whole(template) else len(text)
                if self._filled_bytes > self._most_filled_bytes:
                    raise FillsTooLarge
                break
        self.lacking = lacking
        return self._known[number]


class PieceIndexes:
    """An index for each pool. Only those used last remember the pieces that they have filled."""

    def __init__(self) -> None:
        self._by_pool: dict[str, PieceIndex] = {}
        self._recent: dict[str, PieceIndex] = {}

    def of(self, pool: str) -> PieceIndex:
        if pool not in self._recent:
            self._recent[pool] = self._by_pool.setdefault(pool, PieceIndex())
            if len(self._recent) > _RECENT_POOLS:
                self._recent.pop(next(iter(self._recent))).forget_filled()
        return self._recent[pool]
