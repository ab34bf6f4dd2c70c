"""Sizes, counts and excerpts as a person reads them."""

#: For a character class: what a terminal would act on, other than tabs and the ends of lines. These are
#: control characters, and the marks that reorder text on a screen.
UNSAFE = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_EXCERPT, _LEAD_IN = 70, 30


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale * 0.99995:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def saving(before: int, after: int) -> str:
    ratio = before / after if after else 1
    if ratio >= 1.05:
        return f"{ratio:.1f}x smaller"
    return "about the same" if ratio > 0.95 else f"{1 / ratio - 1:.0%} larger"


def excerpt(text: str, at: int = 0) -> str:
    """One short line of the text, in which position `at` shows."""
    start = at - _LEAD_IN if at > _EXCERPT - _LEAD_IN else 0
    shown = " ".join(text[start : start + _EXCERPT].split())
    return f"{'...' if start else ''}{shown}{'...' if len(text) > start + _EXCERPT else ''}"
