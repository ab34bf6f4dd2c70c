"""Find the pieces of a text, leave out those that repeat, and write down its shape.

It looks at a whole value first, and descends only into what is new.
"""

from itertools import groupby, repeat

from xxhash import xxh3_64_intdigest

from freshspan.engine.repeats import syntax
from freshspan.engine.repeats.lines import KEY_BEGINS, cut_lines, inside_keys
from freshspan.engine.repeats.pool import Literal, Piece
from freshspan.engine.repeats.protection import Rule, Texts
from freshspan.engine.repeats.tally import Tally
from freshspan.layout.pieces import notes, quoting, shapes, splitting
from freshspan.layout.pieces.shapes import DROPPED, EMPTY, END, GIVEN, KEPT, MAX_DEPTH, NOTE
from freshspan.layout.pieces.splitting import ARRAY, OBJECT, RECORD, SPLITTERS, Split

#: Less than this in a row is never left out: under `delta`, and under any other window.
_MIN_DELTA_BYTES, MIN_BYTES = 64, 256
#: The items of an array are pieces only if they have this size on average. A vector's numbers do not.
_MIN_MEAN_ITEM_BYTES = 16
#: An array whose items are shorter than this may be the lines of a text.
_LINE_BYTES = 200
#: A shorter literal is quicker to decode again than to remember.
_REMEMBERED_BYTES = 1024
_QUOTES, _BRACE = b"\"'", ord("{")
# Before Python 3.12, looking up a member of an enum is slow.
_STAY, _GO, _GO_IF_SHOWN, _GO_IF_OLD = Texts.STAY, Texts.GO, Texts.GO_IF_SHOWN, Texts.GO_IF_OLD

#: A value as it is to be stored, and its shape. One that did not change is the same object.
Cut = tuple[bytes, str]


def min_bytes(window: str) -> int:
    return _MIN_DELTA_BYTES if window == "delta" else MIN_BYTES


class Cutter:
    """Cuts the texts of one span."""

    def __init__(self, tally: Tally, window: str) -> None:
        self._tally, self._min_bytes, self._cuts_lines = tally, min_bytes(window), window == "delta"

    def attribute(self, text: bytes, rule: Rule, has_list: bool) -> Cut:
        if has_list:
            return self._inside(text, rule, 0)
        if rule.looks_inside and not (self._cuts_lines and syntax.is_json_lines(text)):
            if syntax.is_json_string(text):
                return self._literal(text, rule, 0)
            if syntax.is_json_container(text):
                return self._container(text, rule, 0, is_text=True)
        return self._text(text, rule, 0)

    # Values

    def _literal(self, literal: bytes, rule: Rule, depth: int) -> Cut:
        tally, rule, known = self._tally, rule.in_strings or rule, None
        if is_long := len(literal) >= _REMEMBERED_BYTES:
            known = tally.literals.get(key := xxh3_64_intdigest(literal, tally.seed))
        if known and (shape := self._repeated_text(known.digest, rule)):
            style = known.style
            cut = quoting.quote(style, notes.note(known.size)) if shape == NOTE else literal
        else:
            style, text = quoting.open_literal(literal)
            if len(text) < self._min_bytes:
                return literal, KEPT
            if is_long:
                tally.literals[key] = Literal(style, xxh3_64_intdigest(text, tally.seed), len(text))
            cut, shape = self._text(text, rule, depth + 1, style in quoting.VERBATIM)
            cut = literal if cut is text else quoting.quote(style, cut)
        return cut, KEPT if shape == KEPT else f"{style}{shape}{END}"

    def _text(self, text: bytes, rule: Rule, depth: int, is_escaped: bool = False) -> Cut:
        """A whole attribute, or what a string holds."""
        tally = self._tally
        digest = xxh3_64_intdigest(text, tally.seed)
        if shape := self._repeated_text(digest, rule):
            return notes.note(len(text)) if shape == NOTE else text, shape
        if not rule.looks_inside or depth >= MAX_DEPTH:
            return text, GIVEN + _counted(tally.give(digest), text)
        outer, growths = tally.enter(), tally.growths
        cut, shape = (text, KEPT) if is_escaped else self._inside(text, rule, depth, True)
        if shape == KEPT and self._cuts_lines and rule.texts is _GO:
            cut, shape = cut_lines(text, tally, self._min_bytes)
        if piece := tally.leave(outer, digest, None, tally.growths > growths):
            return cut, GIVEN + (_counted(piece, text) if shape == KEPT else shape)
        return cut, shape

    def _repeated_text(self, digest: int, rule: Rule) -> str | None:
        """The shape of a text that need not be looked at again, or else None."""
        tally, when = self._tally, rule.texts
        if (piece := tally.find(digest)) is None:
            return None
        if when is not _STAY:
            tally.has_seen_before = True
            if (
                tally.is_shown_and_was_raw(piece)
                if when is _GO_IF_SHOWN
                else tally.is_at_hand(piece) and not (when is _GO_IF_OLD and tally.is_of_this_trace(piece))
            ):
                tally.take(piece)
                return NOTE
        if rule.drops or not tally.is_at_hand(piece):
            return None
        if not tally.level:
            return KEPT
        if not piece.lines:
            return None
        # A model call numbers even this copy, so that its other forms can rely on it alone.
        tally.give(digest)
        return GIVEN + shapes.lines(piece.lines)

    def _container(self, text: bytes, rule: Rule, depth: int, is_text: bool = False) -> Cut:
        """An object, or an attribute that is a JSON object or array."""
        if not rule.numbers_values:
            return self._inside(text, rule, depth, is_text)
        tally = self._tally
        digest = xxh3_64_intdigest(text, tally.seed)
        if (piece := tally.find(digest)) and tally.is_at_hand(piece):
            stub = notes.emptied(text)
            if rule.empties and (stub == b"{}" or (stub == b"[]" and rule.whole_arrays)):
                tally.take(piece)
                return stub, EMPTY
            return self._inside(text, rule, depth, is_text) if rule.drops else (text, KEPT)
        tally.has_seen_before |= piece is not None and rule.empties
        outer, growths = tally.enter(), tally.growths
        cut, shape = self._inside(text, rule, depth, is_text)
        # A state that grows will not be seen again, so no catch-up could mend its loss. It is no piece.
        is_growing = tally.growths > growths and not rule.whole_arrays
        if piece := tally.leave(outer, None if is_growing else digest):
            return cut, GIVEN + (_counted(piece, text) if is_text and shape == KEPT else shape)
        return cut, shape

    def _inside(self, text: bytes, rule: Rule, depth: int, is_text: bool = False) -> Cut:
        for way in syntax.ways_to_split(text, is_text) if rule.looks_inside else ():
            try:
                split = SPLITTERS[way](text)
            except ValueError:
                # A `repr` has no names by which to tell where a ledger's list is.
                if not rule.numbers_values or syntax.is_broken_json(text):
                    break
                continue
            if way in (OBJECT, RECORD):
                return self._children(text, way, split, rule, depth + 1)
            if rule.numbers_values and len(text) >= _MIN_MEAN_ITEM_BYTES * len(split.children):
                return self._items(text, way, split, rule, depth + 1)
            return self._children(text, way, split, rule, depth + 1, True)
        return text, KEPT

    def _children(
        self, text: bytes, way: str, split: Split, rule: Rule, depth: int, is_array: bool = False
    ) -> Cut:
        """An object's members, or items that are not pieces themselves. Only the long ones matter."""
        if depth >= MAX_DEPTH:
            return text, KEPT
        least, children, changed = self._min_bytes, split.children, None
        signs, long = None, 0
        for at, child in enumerate(children):
            if len(child) < least:
                continue
            long, child = long + 1, bytes(child)
            if is_array:
                cut, sign = self._in_item(child, way, rule.item(at, len(children)), depth)
            else:
                inner = rule.child(split.names[at] if split.names else "")
                if child[0] in _QUOTES:
                    cut, sign = self._literal(child, inner, depth)
                elif inner.numbers_values and (child[0] == _BRACE or inner.whole_arrays):
                    cut, sign = self._container(child, inner, depth)
                else:
                    cut, sign = self._inside(child, inner, depth)
            if sign != KEPT:
                signs = signs or [KEPT] * len(children)
                signs[at] = sign
            if cut is not child:
                changed = changed or children.copy()
                changed[at] = cut
        if not signs:
            return text, KEPT
        if changed:
            self._tally.growths += long > 1 and not is_array
            text = split.joined(text, changed)
        return text, shapes.write(way, signs)

    # Arrays

    def _items(self, text: bytes, way: str, split: Split, rule: Rule, depth: int) -> Cut:
        """An array whose items are pieces."""
        tally, items, count = self._tally, split.children, len(split.children)
        digests = list(map(xxh3_64_intdigest, items, repeat(tally.seed)))
        pieces = list(map(tally.find, digests))
        runs = self._runs_to_drop(text, split, pieces) if rule.drops and any(pieces[:-1]) else {}
        kept, signs, is_changed, at = {}, [], bool(runs), 0
        while at < count:
            if end := runs.get(at):
                tally.drop(pieces[at:end])  # type: ignore[arg-type]
                signs.append(f"{end - at}{DROPPED}")
                at = end
                continue
            item, after = bytes(items[at]), tally.find(digests[at - 1]) if at else None
            kept[at], sign = self._item(
                item, way, rule.item(at, count), depth, digests[at], after, at == count - 1
            )
            is_changed |= kept[at] is not item
            signs.append(sign)
            at += 1
        if is_changed:
            gaps = split.gaps_in(text)
            text = gaps[0] + b"".join([cut + gaps[at + 1] for at, cut in kept.items()])
            way += gaps[1].decode() if runs else ""
        return text, KEPT if signs.count(KEPT) == count else shapes.write(way, signs)

    def _runs_to_drop(self, text: bytes, split: Split, pieces: list[Piece | None]) -> dict[int, int]:
        """The start and end of each run of repeated items. The last item is in none."""
        repeats, gaps = self._tally.are_at_hand(pieces[:-1]), split.gaps_in(text)[1:-1]
        if gaps.count(gaps[0]) < len(gaps):
            # A shape names one separator, which goes with each dropped item.
            repeats = [is_repeat and gap == gaps[0] for is_repeat, gap in zip(repeats, gaps, strict=True)]
        if len(text) < _LINE_BYTES * len(pieces) and KEY_BEGINS in text:
            # A key may be an array of lines.
            inside = inside_keys(list(map(bytes, split.children)))
            repeats = [
                each and not (a or b) for each, a, b in zip(repeats, inside, [False, *inside], strict=False)
            ]
        runs, start = {}, 0
        for is_repeat, run in groupby(repeats):
            end = start + len(list(run))
            if is_repeat and sum(map(len, split.children[start:end])) >= self._min_bytes:
                runs[start] = end
            start = end
        return runs

    def _item(
        self, item: bytes, way: str, rule: Rule, depth: int, digest: int, after: Piece | None, is_last: bool
    ) -> Cut:
        """An item that stays in its array, and is a piece."""
        tally = self._tally
        if (piece := tally.find(digest)) and tally.is_at_hand(piece):
            if rule.empties and len(item) >= self._min_bytes and notes.emptied(item) == b"{}":
                tally.take(piece)
                return b"{}", EMPTY
            return self._in_item(item, way, rule, depth) if rule.drops else (item, KEPT)
        tally.has_seen_before |= piece is not None and rule.drops
        if len(item) < self._min_bytes:
            tally.give(digest, after)
            return item, GIVEN + KEPT
        outer, growths = tally.enter(), tally.growths
        cut, shape = self._in_item(item, way, rule, depth)
        # As in `_container`. If it does come again, with an item after it, it is given then.
        is_growing = is_last and tally.growths > growths
        return cut, GIVEN + shape if tally.leave(outer, None if is_growing else digest, after) else shape

    def _in_item(self, item: bytes, way: str, rule: Rule, depth: int) -> Cut:
        if len(item) < self._min_bytes or depth >= MAX_DEPTH:
            return item, KEPT
        if way == ARRAY:
            return (
                self._literal(item, rule, depth) if item.startswith(b'"') else self._inside(item, rule, depth)
            )
        try:
            split = splitting.split_record(item)
        except ValueError:
            return item, KEPT
        return self._children(item, RECORD, split, rule, depth + 1)


def _counted(piece: Piece, text: bytes) -> str:
    """A text that is given whole counts its lines. If it is cut or masked later, they will mostly tell."""
    piece.lines = piece.lines or splitting.count_lines(text)
    return shapes.lines(piece.lines)
