"""Find the pieces of a text, leave out those that repeat, and write down its shape.

It looks at a whole value first, and descends only into what is new.
"""

import json
import re
from collections.abc import Mapping
from itertools import groupby, pairwise, repeat

from xxhash import xxh3_64_intdigest

from freshspan.engine.line_groups import group_ends
from freshspan.engine.pool import AT_LEAST, IN_LEDGER, Level, Piece, Pool
from freshspan.engine.protection import Rule, Texts
from freshspan.layout.pieces import notes, quoting, shapes, splitting
from freshspan.layout.pieces.shapes import DROPPED, EMPTY, GIVEN, KEPT, NOTE
from freshspan.layout.pieces.splitting import ARRAY, OBJECT, RECORD, SEQUENCE, Split

#: Less than this in a row is never left out.
MIN_BYTES = {"turn": 256, "delta": 64}
#: The items of an array are pieces only if they have this size on average. A vector's numbers do not.
_MIN_MEAN_ITEM_BYTES = 16
#: A piece is made of other pieces at most this many levels deep, so that a loss does not spread far.
_MAX_PIECE_DEPTH = 6
#: Text that does not begin and end like a `repr` is free text, which `turn` never cuts.
_REPR_CALL, _REPR_FIELDS = re.compile(rb"[\w.]{1,200}\("), re.compile(rb"""\w{1,200}=['"\[]""")
_JSON_START = re.compile(rb"[ \t\r\n]{0,200}([\[{])")
#: An attribute like this stays JSON. The test is loose, since it decides only what stands in a hole.
_JSON_CONTAINER = re.compile(rb"""\s{0,200}(?:\{\s*"|\[\s*[\[{"0-9-])""")
_JSON_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_QUOTES = (b'"', b"'")

#: A value as it is to be stored, and its shape. One that did not change is the same object.
Cut = tuple[bytes, str]


class Cutter:
    """Cuts the texts of one span. It changes nothing in the pool but to number new pieces."""

    def __init__(self, pool: Pool, in_request: Mapping[Piece, int], window: str, trace_id: int) -> None:
        self._pool, self._in_request, self._trace_id = pool, in_request, trace_id
        self._min_bytes, self._cuts_lines = MIN_BYTES[window], window == "delta"
        self._seed = pool.seed
        self._level, self._request = Level.OTHER_SPAN, 0.0
        self._drops = self._depth_taken = self._mask = 0
        #: The number of each hole and each given piece, in the order in which their shapes end.
        self.numbers: list[int] = []
        #: The pieces that the span gives, each with a bit mask of levels.
        self.given: dict[Piece, int] = {}
        self.has_seen_before = False

    def attribute(
        self,
        text: bytes,
        level: Level,
        rule: Rule,
        *,
        is_prose: bool,
        has_list: bool,
        request: float,
        in_ledger: bool,
    ) -> Cut:
        """`request` is the number of the pool's coming request; with infinity, nothing delivered counts."""
        self._level, self._request, self._mask = level, request, 1 << level | IN_LEDGER * in_ledger
        if has_list:
            return self._inside(text, rule, 0)
        if not is_prose and rule.looks_inside:
            if text.endswith(b'"') and _JSON_STRING.fullmatch(text):
                return self._literal(text, rule, 0)
            if _JSON_CONTAINER.match(text) and text[-200:].rstrip().endswith((b"]", b"}")):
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
        digest = xxh3_64_intdigest(text, self._seed)
        if piece := self._pool.pieces.get(digest):
            self.has_seen_before = True
            if rule.texts is not Texts.STAY and self._may_go(piece, rule.texts):
                self._take(piece)
                return notes.note(len(text)), NOTE
            if not rule.drops and self._is_at_hand(piece):
                # A model call numbers even this copy, so that its other forms can rely on it alone.
                if not self._level:
                    return text, KEPT
                piece.lines = piece.lines or splitting.count_lines(text)
                return text, self._give(piece, shapes.lines(piece.lines))
        outer_depth, self._depth_taken = self._depth_taken, 0
        cut, shape = text, KEPT
        if rule.looks_inside and depth < shapes.MAX_DEPTH:
            if not is_escaped:
                cut, shape = self._inside(text, rule, depth, is_text=True)
            if shape == KEPT and self._cuts_lines and rule.texts is Texts.GO:
                cut, shape = self._lines(text)
        return cut, self._finish(piece, digest, None, _counted(text) if shape == KEPT else shape, outer_depth)

    def _container(self, text: bytes, rule: Rule, depth: int, is_text: bool = False) -> Cut:
        """An object, or an attribute that is a JSON object or array."""
        if not rule.numbers_values:
            return self._inside(text, rule, depth, is_text)
        digest = xxh3_64_intdigest(text, self._seed)
        if (piece := self._pool.pieces.get(digest)) and self._is_at_hand(piece):
            stub = notes.emptied(text)
            if rule.empties and (stub == b"{}" or (stub == b"[]" and rule.whole_arrays)):
                self._take(piece)
                return stub, EMPTY
            return self._inside(text, rule, depth, is_text) if rule.drops else (text, KEPT)
        outer_depth, self._depth_taken, drops = self._depth_taken, 0, self._drops
        cut, shape = self._inside(text, rule, depth, is_text)
        if is_text and shape == KEPT:
            shape = _counted(text)
        if self._drops > drops and not rule.whole_arrays:
            # A state that grows will not be seen again, so no catch-up could mend its loss.
            self._depth_taken = max(outer_depth, self._depth_taken)
            return cut, shape
        return cut, self._finish(piece, digest, None, shape, outer_depth)

    def _inside(self, text: bytes, rule: Rule, depth: int, is_text: bool = False) -> Cut:
        for way in _ways_to_split(text, is_text) if rule.looks_inside else ():
            try:
                split = splitting.SPLITTERS[way](text)
            except ValueError:
                # A `repr` has no names by which to tell where a ledger's list is.
                if not rule.numbers_values or _is_broken_json(text):
                    break
                continue
            cut = self._items if way in (ARRAY, SEQUENCE) else self._members
            return cut(text, way, split, rule, depth + 1)
        return text, KEPT

    def _members(self, text: bytes, way: str, split: Split, rule: Rule, depth: int) -> Cut:
        least, values = self._min_bytes, split.children
        signs, changed = None, {}
        for at in [at for at, value in enumerate(values) if len(value) >= least]:
            value = bytes(values[at])
            cut, sign = self._value(value, rule.child(split.names[at] if split.names else ""), depth)
            if sign != KEPT:
                signs = signs or [KEPT] * len(values)
                signs[at] = sign
            if cut is not value:
                changed[at] = cut
        if changed:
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
        digests = list(map(xxh3_64_intdigest, items, repeat(self._seed))) if are_pieces else []
        pieces = list(map(self._pool.pieces.get, digests))
        runs = self._runs_to_drop(split, pieces) if rule.drops and any(pieces[:-1]) else {}
        parts, signs, is_changed, at = [gaps[0]], [], bool(runs), 0
        while at < count:
            if end := runs.get(at):
                self._drop(pieces[at:end])  # type: ignore[arg-type]
                signs.append(f"{end - at}{DROPPED}")
                at = end
                continue
            cut, sign = items[at], KEPT
            if are_pieces or len(cut) >= self._min_bytes:
                item, inner = bytes(cut), rule.item(at, count)
                if are_pieces:
                    after = self._pool.pieces.get(digests[at - 1]) if at else None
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

    def _runs_to_drop(self, split: Split, pieces: list[Piece | None]) -> dict[int, int]:
        """The start and end of each run of repeated items. The last item is in none."""
        level, request, gaps = self._level, self._request, split.gaps[1:-1]
        enough, in_request = AT_LEAST[level], self._in_request.get
        # The first two tests are `_is_at_hand` for the usual cases, without a call for each item.
        repeats = [
            piece is not None
            and (
                piece.delivery.good_before[level] > request
                or in_request(piece, 0) & enough > 0
                or self._is_at_hand(piece)
            )
            for piece in pieces[:-1]
        ]
        if gaps.count(gaps[0]) < len(gaps):
            # A shape names one separator, which goes with each dropped item.
            repeats = [is_repeat and gap == gaps[0] for is_repeat, gap in zip(repeats, gaps, strict=True)]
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
        if (piece := self._pool.pieces.get(digest)) and self._is_at_hand(piece):
            if rule.empties and len(item) >= self._min_bytes and notes.emptied(item) == b"{}":
                self._take(piece)
                return b"{}", EMPTY
            return self._in_item(item, way, rule, depth) if rule.drops else (item, KEPT)
        self.has_seen_before |= piece is not None
        outer_depth, self._depth_taken, drops = self._depth_taken, 0, self._drops
        cut, shape = self._in_item(item, way, rule, depth)
        if is_last and self._drops > drops:
            # As in `_container`. If it does come again, with an item after it, it is given then.
            self._depth_taken = max(outer_depth, self._depth_taken)
            return cut, shape
        return cut, self._finish(piece, digest, after, shape, outer_depth)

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

    # Lines

    def _lines(self, text: bytes) -> Cut:
        lines = splitting.split_lines(text)
        bounds = list(pairwise([0, *group_ends(lines, text)]))
        if len(bounds) < 2:
            return text, KEPT
        groups = [b"".join(lines[start:end]) for start, end in bounds]
        digests = [xxh3_64_intdigest(group, self._seed) for group in groups]
        known = self._pool.pieces.get
        repeats = [piece is not None and self._is_at_hand(piece) for piece in map(known, digests)]
        parts, signs, is_changed = [], [], False
        for is_repeat, run in groupby(range(len(groups)), repeats.__getitem__):
            positions = list(run)
            stretch = b"".join(groups[positions[0] : positions[-1] + 1])
            if is_repeat and len(stretch) >= self._min_bytes:
                self._drop([self._pool.pieces[digests[at]] for at in positions])
                parts.append(notes.note(len(stretch)) + splitting.line_end(stretch))
                signs += [NOTE, *[DROPPED] * (len(positions) - 1)]
                is_changed = True
                continue
            parts.append(stretch)
            for at in positions:
                # The last group of a growing text changes, and would interrupt the numbers.
                after = known(digests[at - 1]) if 0 < at < len(groups) - 1 else None
                piece = known(digests[at]) or self._pool.add(digests[at], self._trace_id, after)
                signs.append(self._give(piece, shapes.lines(bounds[at][1] - bounds[at][0])))
        return b"".join(parts) if is_changed else text, shapes.write(splitting.LINES, signs)

    # Giving and taking

    def _is_at_hand(self, piece: Piece) -> bool:
        """Whether whoever has this span can count on having the piece too."""
        levels = self._in_request.get(piece, 0) | self.given.get(piece, 0)
        return piece.delivery.good_before[self._level] > self._request or levels & AT_LEAST[self._level] > 0

    def _may_go(self, piece: Piece, when: Texts) -> bool:
        if when is Texts.GO_IF_SHOWN:
            was_raw = piece.delivery.first[Level.CALL] or self._in_request.get(piece, 0) >> Level.CALL & 1
            return bool(was_raw and self.given.get(piece, 0) & AT_LEAST[Level.VIEWED])
        return self._is_at_hand(piece) and (when is Texts.GO or piece.trace_id != self._trace_id)

    def _take(self, piece: Piece) -> None:
        self.numbers.append(piece.number)
        self._depth_taken = max(self._depth_taken, piece.depth + 1)

    def _drop(self, pieces: list[Piece]) -> None:
        self.numbers += [piece.number for piece in pieces]
        self._depth_taken = max(self._depth_taken, max([piece.depth for piece in pieces]) + 1)
        self._drops += 1

    def _finish(
        self, piece: Piece | None, digest: int, after: Piece | None, shape: str, outer_depth: int
    ) -> str:
        """Give a value whose inside has been cut, unless it is made of pieces too many levels deep."""
        depth, self._depth_taken = self._depth_taken, max(outer_depth, self._depth_taken)
        if depth > _MAX_PIECE_DEPTH:
            return shape
        piece = piece or self._pool.add(digest, self._trace_id, after)
        piece.depth = max(piece.depth, depth)
        return self._give(piece, shape)

    def _give(self, piece: Piece, shape: str) -> str:
        self.numbers.append(piece.number)
        self.given[piece] = self.given.get(piece, 0) | self._mask
        return GIVEN + shape


def _counted(text: bytes) -> str:
    """The shape of a text that is given whole. If it is cut or masked later, its lines will mostly tell."""
    return shapes.lines(splitting.count_lines(text))


def _is_broken_json(text: bytes) -> bool:
    """Such a text goes out as it came, though it might split as a `repr`."""
    try:
        return text.startswith((b'{"', b'[{"')) and json.loads(text, strict=False, parse_int=str) is None
    except (ValueError, RecursionError):
        return True


def _ways_to_split(text: bytes, is_text: bool) -> tuple[str, ...]:
    """The likelier first. What is not JSON, as it is with a `NaN` in it, may still split as a `repr`."""
    if text.startswith(b'{"') and text.endswith(b"}"):
        return OBJECT, RECORD
    opening = _JSON_START.match(text)
    if opening and opening[1] == b"[":
        return ARRAY, SEQUENCE
    if opening:
        return (OBJECT, RECORD) if text.endswith(b"}") else (OBJECT,)
    if text.startswith(b"("):
        return (SEQUENCE,)
    if is_text and (_REPR_FIELDS.match(text) or (text.endswith(b")") and _REPR_CALL.match(text))):
        return (RECORD,)
    return ()
