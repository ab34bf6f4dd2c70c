"""Remember long JSON values that have parsed, so that the next request can step over them unread.

An agent sends the same tools with every call. With many tools, parsing them again would add a fifth to
the CPU that a call costs. Only lengths and digests are kept.
"""

from xxhash import xxh3_64_intdigest

#: A shorter value is quicker to parse than to look up.
MIN_LENGTH = 512

_OPENING_LENGTH = 128
_MAX_VALUES = 1024
# Python keys the hash of a string with a secret.
_SEED = hash(__name__) % 2**64

#: The length and digest of each value, by the hash of its first characters.
_values: dict[int, tuple[int, int]] = {}


def end_of(text: str, characters: memoryview, start: int) -> int | None:
    """Where the value at `start` ends, if it is known. `characters` are those of the text."""
    known = _values.get(_opening(text, start))
    if known is None:
        return None
    length, digest = known
    end = start + length
    return end if xxh3_64_intdigest(characters[start:end], _SEED) == digest else None


def remember(text: str, characters: memoryview, start: int, end: int) -> None:
    if len(_values) >= _MAX_VALUES:
        _values.clear()
    _values[_opening(text, start)] = end - start, xxh3_64_intdigest(characters[start:end], _SEED)


def _opening(text: str, start: int) -> int:
    return hash(text[start : start + _OPENING_LENGTH])
