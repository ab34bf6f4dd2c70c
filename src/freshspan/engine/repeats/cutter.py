"""Find the pieces of a text, leave out those that repeat, and write down its shape.

The cutter looks at a whole value first, and descends only into what is new or must keep its outline. It never
parses and writes JSON: it splits the bytes, and joins the parts that stay. For example, where only `OLD`
repeats:

    as it came   {"a": "OLD", "b": "new", "c": 1}
    stored       {"a": "[freshspan: 2 kB omitted]", "b": "new", "c": 1}
    shape        an object, of which the first string is a hole, the second is given, and the rest is kept

Every method that cuts returns the value as it is to be stored, and its shape (see `layout.pieces.shapes`). A
value that did not change is returned as the same object. `depth` counts the values around this one.
"""

from freshspan.engine.repeats import syntax
from freshspan.engine.repeats.arrays import runs_to_drop
from freshspan.engine.repeats.lines import cut_lines
from freshspan.engine.repeats.policy import RepeatPolicy
from freshspan.engine.repeats.pool import KnownString, Level, Piece
from freshspan.engine.repeats.rules import RepeatedText, Rule
from freshspan.engine.repeats.tally import Tally
from freshspan.layout.pieces import notes, quoting, shapes, splitting
from freshspan.layout.pieces.shapes import DROPPED, EMPTY, END, GIVEN, KEPT, MAX_DEPTH, NOTE
from freshspan.layout.pieces.splitting import ARRAY, OBJECT, RECORD, SPLITTERS, Split

#: The items of an array are pieces only if they have this size on average. A vector's numbers do not.
_MIN_MEAN_ITEM_BYTES = 16
#: A shorter string is quicker to decode again than to remember.
_REMEMBERED_BYTES = 1024

#: A value as it is to be stored, and its shape.
Stored = tuple[bytes, str]


class Cutter:
    """Cuts the texts of one span. Raises ValueError for an object that uses a member's name twice."""

    def __init__(self, tally: Tally, policy: RepeatPolicy) -> None:
        self._tally, self._min_bytes, self._cuts_lines = tally, policy.min_bytes, policy.cuts_lines

    def attribute(self, text: bytes, rule: Rule, has_list: bool) -> Stored:
        if has_list:
            # The ledger must find its list, so the attribute as a whole never goes.
            return self._inside(text, rule, 0)
        if not rule.looks_inside or (self._cuts_lines and syntax.is_json_lines(text)):
            return self._text(text, rule, 0)
        if syntax.is_json_string(text):
            return self._string(text, rule, 0)
        if syntax.is_json_container(text):
            return self._container(text, rule, 0, is_text=True)
        return self._text(text, rule, 0)

    # Texts

    def _string(self, literal: bytes, rule: Rule, depth: int) -> Stored:
        """A string with its quotes. The piece is the text inside, which other forms escape in other ways."""
        tally, rule = self._tally, rule.in_strings or rule
        key = tally.digest(literal) if len(literal) >= _REMEMBERED_BYTES else None
        known = tally.known_strings.get(key) if key else None
        if known and (piece := tally.find(known.digest)) and tally.may_take(piece, rule.text):
            tally.take(piece, known.size)
            return quoting.quote(known.style, notes.note(known.size)), f"{known.style}{NOTE}{END}"

        style, text = quoting.open_literal(literal)
        if len(text) < self._min_bytes:
            return literal, KEPT
        if key and not known:
            tally.known_strings[key] = KnownString(style, tally.digest(text), len(text))
        is_escaped = style in quoting.VERBATIM
        stored, shape = self._text(text, rule, depth + 1, is_escaped=is_escaped)
        if shape == KEPT:
            return literal, KEPT
        return literal if stored is text else quoting.quote(style, stored), f"{style}{shape}{END}"

    def _text(self, text: bytes, rule: Rule, depth: int, *, is_escaped: bool = False) -> Stored:
        """A whole attribute, or what a string holds. One that is still escaped is never split as JSON."""
        tally = self._tally
        digest = tally.digest(text)
        if (piece := tally.find(digest)) and (known := self._known_text(text, digest, piece, rule)):
            return known
        if not rule.looks_inside or depth >= MAX_DEPTH:
            return text, _given_whole(tally.give(digest, rule), text)

        before = tally.enter()
        stored, shape = (text, KEPT) if is_escaped else self._inside(text, rule, depth, is_text=True)
        if shape == KEPT and self._cuts_lines and rule.text is not RepeatedText.STAYS:
            stored, shape = cut_lines(text, tally, rule, self._min_bytes)
        # A text that grows will not come again, so no catch-up could mend its loss.
        given = tally.leave_and_give(before, digest, rule, same_request_only=tally.is_growing(before))
        if given is None:
            return stored, shape
        return stored, _given_whole(given, text) if shape == KEPT else GIVEN + shape

    def _known_text(self, text: bytes, digest: int, piece: Piece, rule: Rule) -> Stored | None:
        """A text that was seen before. None if it must be cut like a new one."""
        tally = self._tally
        if rule.text is not RepeatedText.STAYS:
            tally.has_seen_before = True
        if tally.may_take(piece, rule.text):
            tally.take(piece, len(text))
            return notes.note(len(text)), NOTE
        if rule.drops_items or not tally.is_at_hand(piece):
            return None
        if tally.level is Level.OTHER_SPAN:
            return text, KEPT
        if not piece.lines:
            return None
        # A model call numbers even this copy, so that its other forms can rely on this span alone.
        return text, _given_whole(tally.give(digest, rule), text)

    # Objects

    def _container(self, text: bytes, rule: Rule, depth: int, *, is_text: bool = False) -> Stored:
        """An object or array that may be one piece. With `is_text`, it is a whole attribute."""
        if not rule.values_are_pieces:
            return self._inside(text, rule, depth, is_text=is_text)
        tally = self._tally
        digest = tally.digest(text)
        piece = tally.find(digest)
        if piece and tally.is_at_hand(piece):
            stub = notes.emptied(text)
            if rule.empties_object and (stub == b"{}" or (stub == b"[]" and rule.array_is_one_piece)):
                tally.take(piece, len(text))
                return stub, EMPTY
            return self._inside(text, rule, depth, is_text=is_text) if rule.drops_items else (text, KEPT)
        if piece and rule.empties_object:
            tally.has_seen_before = True

        before = tally.enter()
        stored, shape = self._inside(text, rule, depth, is_text=is_text)
        if tally.is_growing(before) and not rule.array_is_one_piece:
            # A state that grows will not come again, so it is not worth a number.
            tally.leave(before)
            return stored, shape
        given = tally.leave_and_give(before, digest, rule)
        if given is None:
            return stored, shape
        return stored, _given_whole(given, text) if is_text and shape == KEPT else GIVEN + shape

    def _inside(self, text: bytes, rule: Rule, depth: int, *, is_text: bool = False) -> Stored:
        """Split a value one level deep, and cut its parts. With `is_text`, it may be anything at all."""
        found = _split(text, rule, is_text) if rule.looks_inside else None
        if found is None:
            return text, KEPT
        way, split = found
        is_array = way not in (OBJECT, RECORD)
        if is_array and rule.values_are_pieces and len(text) >= _MIN_MEAN_ITEM_BYTES * len(split.children):
            return self._items(text, way, split, rule, depth + 1)
        return self._parts(text, way, split, rule, depth + 1)

    def _parts(self, text: bytes, way: str, split: Split, rule: Rule, depth: int) -> Stored:
        """A value that keeps all its parts: an object, a `repr`, or an array whose items are no pieces."""
        if depth >= MAX_DEPTH or max(map(len, split.children), default=0) < self._min_bytes:
            return text, KEPT
        has_members = way in (OBJECT, RECORD)
        signs, changed, long_parts = [], {}, 0
        for at in split.shape_order(way):
            if len(split.children[at]) < self._min_bytes:
                signs.append(KEPT)
                continue
            long_parts += 1
            part = bytes(split.children[at])
            if has_members:
                stored, sign = self._member(
                    part, rule.for_member(split.names[at] if split.names else ""), depth
                )
            else:
                if depth == 1:
                    self._tally.item = at
                stored, sign = self._inside_item(part, way, rule.for_item(at, len(split.children)), depth)
            signs.append(sign)
            if stored is not part:
                changed[at] = stored

        if signs.count(KEPT) == len(signs):
            return text, KEPT
        if changed and has_members and long_parts > 1:
            # One long member repeats, and another may be new.
            self._tally.note_growth()
        return split.with_children(text, changed) if changed else text, shapes.write(way, signs)

    def _member(self, value: bytes, rule: Rule, depth: int) -> Stored:
        if value.startswith((b'"', b"'")):
            return self._string(value, rule, depth)
        if value.startswith(b"{") or rule.array_is_one_piece:
            return self._container(value, rule, depth)
        return self._inside(value, rule, depth)

    # Arrays

    def _items(self, text: bytes, way: str, split: Split, rule: Rule, depth: int) -> Stored:
        """An array whose items are pieces."""
        tally, count = self._tally, len(split.children)
        digests = [tally.digest(item) for item in split.children]
        # The last item is never dropped: it tells what happened, and keeps the array's type in sight.
        droppable = [tally.find(digest) for digest in digests[:-1]] if rule.drops_items else []
        repeats = [piece is not None and tally.is_at_hand(piece) for piece in droppable]
        runs = {run.start: run for run in runs_to_drop(text, split, repeats, self._min_bytes)}

        kept: dict[int, bytes] = {}
        signs, is_changed, at = [], bool(runs), 0
        while at < count:
            if run := runs.get(at):
                tally.take_run(droppable[run.start : run.stop], split.children[run.start : run.stop])
                signs.append(f"{len(run)}{DROPPED}")
                at = run.stop
                continue
            item = bytes(split.children[at])
            kept[at], sign = self._item(item, at, digests, way, rule.for_item(at, count), depth)
            is_changed = is_changed or kept[at] is not item
            signs.append(sign)
            at += 1

        if signs.count(KEPT) == count:
            return text, KEPT
        if not is_changed:
            return text, shapes.write(way, signs)
        gaps = split.gaps_in(text)
        stored = gaps[0] + b"".join(item + gaps[at + 1] for at, item in kept.items())
        separator = gaps[1].decode() if runs else ""
        return stored, shapes.write(way + separator, signs)

    def _item(self, item: bytes, at: int, digests: list[int], way: str, rule: Rule, depth: int) -> Stored:
        """An item that is a piece, and keeps its place in its array."""
        tally, digest = self._tally, digests[at]
        piece = tally.find(digest)
        if piece and tally.is_at_hand(piece):
            if rule.empties_object and len(item) >= self._min_bytes and notes.emptied(item) == b"{}":
                tally.take(piece, len(item))
                return b"{}", EMPTY
            return self._inside_item(item, way, rule, depth) if rule.drops_items else (item, KEPT)
        if piece and rule.drops_items:
            tally.has_seen_before = True

        after = tally.find(digests[at - 1]) if at else None
        before = tally.enter()
        stored, shape = self._inside_item(item, way, rule, depth)
        if at == len(digests) - 1 and tally.is_growing(before):
            # As in `_container`. If it does come again, with an item after it, it is given then.
            tally.leave(before)
            return stored, shape
        return stored, GIVEN + shape if tally.leave_and_give(before, digest, rule, after) else shape

    def _inside_item(self, item: bytes, way: str, rule: Rule, depth: int) -> Stored:
        if len(item) < self._min_bytes or depth >= MAX_DEPTH:
            return item, KEPT
        if way == ARRAY and item.startswith(b'"'):
            return self._string(item, rule, depth)
        if way == ARRAY:
            return self._inside(item, rule, depth)
        try:
            split = splitting.split_record(item)
        except ValueError:
            return item, KEPT
        return self._parts(item, RECORD, split, rule, depth + 1)


def _split(text: bytes, rule: Rule, is_text: bool) -> tuple[str, Split] | None:
    """The first way in which the text splits, and its parts."""
    for way in syntax.ways_to_split(text, is_text):
        try:
            return way, SPLITTERS[way](text)
        except ValueError:
            # The next way would be as a `repr`, which has no names by which to tell where a ledger's list is.
            if not rule.values_are_pieces or syntax.is_broken_json(text):
                return None
    return None


def _given_whole(piece: Piece, text: bytes) -> str:
    """The shape of a text that is given unsplit. If it is cut short later, its count of lines tells."""
    piece.lines = piece.lines or splitting.count_lines(text)
    return GIVEN + shapes.lines(piece.lines)
