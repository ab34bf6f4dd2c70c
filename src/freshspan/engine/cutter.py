"""Find the pieces of a text, leave out those that repeat, and write down its shape.

It looks at a whole value first, and descends only into what is new.
"""

from itertools import groupby, repeat

from xxhash import xxh3_64_intdigest

from freshspan.engine import syntax
from freshspan.engine.lines import KEY_BEGINS, cut_lines, inside_keys
from freshspan.engine.pool import Piece
from freshspan.engine.protection import Rule, Texts
from freshspan.engine.tally import Tally
from freshspan.layout.pieces import notes, quoting, shapes, splitting
from freshspan.layout.pieces.shapes import DROPPED, EMPTY, GIVEN, KEPT, NOTE
from freshspan.layout.pieces.splitting import ARRAY, RECORD, SEQUENCE, Split

#: Less than this in a row is never left out: under `delta`, and under any other window.
_MIN_DELTA_BYTES, MIN_BYTES = 64, 256
#: The items of an array are pieces only if they have this size on average. A vector's numbers do not.
_MIN_MEAN_ITEM_BYTES = 16
#: An array whose items are shorter than this may be the lines of a text.
_LINE_BYTES = 200
_QUOTES = (b'"', b"'")

#: A value as it is to be stored, and its shape. One that did not change is the same object.
Cut = tuple[bytes, str]


def min_bytes(window: str) -> int:
    return _MIN_DELTA_BYTES if window == "delta" else MIN_BYTES


class Cutter:
    """Cuts the texts of one span."""

    def __init__(self, tally: Tally, window: str) -> None:
        self._tally, self._min_bytes, self._cuts_lines = tally, min_bytes(window), window == "delta"

    def attribute(self, text: bytes, rule: Rule, *, has_list: bool) -> Cut:
        if has_list:
            return self._inside(text, rule, 0)
        if rule.looks_inside and not (self._cuts_lines and syntax.is_json_lines(text)):
            if syntax.is_json_string(text):
                return self._literal(text, rule, 0)
            if syntax.is_json_container(text):
                return self._container(text, rule, 0, is_text=True)
        return self._text(text, rule, 0)

    # Values

    def _value(self, text: bytes, rule: Rule, depth: int) -> Cut:
        """A member's value in JSON, or a string or list in a `repr`."""
        if len(text) < self._min_bytes or depth >= shapes.MAX_DEPTH:
            return text, KEPT
        if text.startswith(_QUOTES):
            return self._literal(text, rule, depth)
        if text.startswith(b"{") or rule.whole_arrays:
            return self._container(text, rule, depth)
        return self._inside(text, rule, depth)

    def _literal(self, literal: bytes, rule: Rule, depth: int) -> Cut:
        style, text = quoting.open_literal(literal)
        if len(text) < self._min_bytes:
            return literal, KEPT
        cut, shape = self._text(
            text, rule.in_strings or rule, depth + 1, is_escaped=style in quoting.VERBATIM
        )
        if shape == KEPT:
            return literal, KEPT
        return literal if cut is text else quoting.quote(style, cut), f"{style}{shape}{shapes.END}"

    def _text(self, text: bytes, rule: Rule, depth: int, is_escaped: bool = False) -> Cut:
        """A whole attribute, or what a string holds."""
        tally = self._tally
        digest = xxh3_64_intdigest(text, tally.seed)
        if piece := tally.find(digest):
            tally.has_seen_before |= rule.texts is not Texts.STAY
            if self._may_go(piece, rule.texts):
                tally.take(piece)
                return notes.note(len(text)), NOTE
            if not rule.drops and tally.is_at_hand(piece):
                if not tally.level:
                    return text, KEPT
                # A model call numbers even this copy, so that its other forms can rely on it alone.
                piece.lines = tally.give(digest).lines or splitting.count_lines(text)
                return text, GIVEN + shapes.lines(piece.lines)
        outer, growths, cut, shape = tally.enter(), tally.growths, text, KEPT
        if rule.looks_inside and depth < shapes.MAX_DEPTH:
            if not is_escaped:
                cut, shape = self._inside(text, rule, depth, is_text=True)
            if shape == KEPT and self._cuts_lines and rule.texts is Texts.GO:
                cut, shape = cut_lines(text, tally, self._min_bytes)
        is_given = tally.leave(outer, digest, is_passing=tally.growths > growths)
        return cut, GIVEN + _checkable(shape, text) if is_given else shape

    def _may_go(self, piece: Piece, when: Texts) -> bool:
        if when is Texts.GO_IF_SHOWN:
            return self._tally.is_shown_and_was_raw(piece)
        if when is Texts.STAY or (when is Texts.GO_IF_OLD and self._tally.is_of_this_trace(piece)):
            return False
        return self._tally.is_at_hand(piece)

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
        if not tally.leave(outer, None if is_growing else digest):
            return cut, shape
        return cut, GIVEN + (_checkable(shape, text) if is_text else shape)

    def _inside(self, text: bytes, rule: Rule, depth: int, is_text: bool = False) -> Cut:
        for way in syntax.ways_to_split(text, is_text) if rule.looks_inside else ():
            try:
                split = splitting.SPLITTERS[way](text)
            except ValueError:
                # A `repr` has no names by which to tell where a ledger's list is.
                if not rule.numbers_values or syntax.is_broken_json(text):
                    break
                continue
            cut = self._items if way in (ARRAY, SEQUENCE) else self._members
            return cut(text, way, split, rule, depth + 1)
        return text, KEPT

    def _members(self, text: bytes, way: str, split: Split, rule: Rule, depth: int) -> Cut:
        least, values = self._min_bytes, split.children
        signs, changed = None, {}
        long = [at for at, value in enumerate(values) if len(value) >= least]
        for at in long:
            value = bytes(values[at])
            cut, sign = self._value(value, rule.child(split.names[at] if split.names else ""), depth)
            if sign != KEPT:
                signs = signs or [KEPT] * len(values)
                signs[at] = sign
            if cut is not value:
                changed[at] = cut
        if changed:
            self._tally.growths += len(long) > 1
            parts = [b""] * (2 * len(values) + 1)
            parts[::2], parts[1::2] = split.gaps_in(text), values
            for at, cut in changed.items():
                parts[2 * at + 1] = cut
            text = b"".join(parts)
        return text, shapes.write(way, signs) if signs else KEPT

    # Arrays

    def _items(self, text: bytes, way: str, split: Split, rule: Rule, depth: int) -> Cut:
        items, gaps, count = split.children, split.gaps, len(split.children)
        are_pieces = rule.numbers_values and len(text) >= _MIN_MEAN_ITEM_BYTES * count
        digests = list(map(xxh3_64_intdigest, items, repeat(self._tally.seed))) if are_pieces else []
        pieces = list(map(self._tally.find, digests))
        runs = self._runs_to_drop(text, split, pieces) if rule.drops and any(pieces[:-1]) else {}
        parts, signs, is_changed, at = [gaps[0]], [], bool(runs), 0
        while at < count:
            if end := runs.get(at):
                self._tally.drop(pieces[at:end])  # type: ignore[arg-type]
                signs.append(f"{end - at}{DROPPED}")
                at = end
                continue
            cut, sign = items[at], KEPT
            if are_pieces or len(cut) >= self._min_bytes:
                item, inner = bytes(cut), rule.item(at, count)
                if are_pieces:
                    after = self._tally.find(digests[at - 1]) if at else None
                    cut, sign = self._item(item, way, inner, depth, digests[at], after, at == count - 1)
                else:
                    cut, sign = self._in_item(item, way, inner, depth)
                is_changed |= cut is not item
            at += 1
            parts += (cut, gaps[at])
            signs.append(sign)
        if signs.count(KEPT) == count:
            return text, KEPT
        opener = way + gaps[1].decode() if runs else way
        return b"".join(parts) if is_changed else text, shapes.write(opener, signs)

    def _runs_to_drop(self, text: bytes, split: Split, pieces: list[Piece | None]) -> dict[int, int]:
        """The start and end of each run of repeated items. The last item is in none."""
        repeats, gaps = self._tally.are_at_hand(pieces[:-1]), split.gaps[1:-1]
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
        outer, growths = tally.enter(), tally.growths
        cut, shape = self._in_item(item, way, rule, depth)
        # As in `_container`. If it does come again, with an item after it, it is given then.
        is_growing = is_last and tally.growths > growths
        return cut, GIVEN + shape if tally.leave(outer, None if is_growing else digest, after) else shape

    def _in_item(self, item: bytes, way: str, rule: Rule, depth: int) -> Cut:
        if len(item) < self._min_bytes or depth >= shapes.MAX_DEPTH:
            return item, KEPT
        if way == ARRAY:
            return (
                self._literal(item, rule, depth) if item.startswith(b'"') else self._inside(item, rule, depth)
            )
        try:
            split = splitting.split_record(item)
        except ValueError:
            return item, KEPT
        return self._members(item, RECORD, split, rule, depth + 1)


def _checkable(shape: str, text: bytes) -> str:
    """A text that is given whole counts its lines. If it is cut or masked later, they will mostly tell."""
    return shapes.lines(splitting.count_lines(text)) if shape == KEPT else shape
