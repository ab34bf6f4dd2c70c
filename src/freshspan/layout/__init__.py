"""`freshspan.layout`: what a span leaves out of its lists and its texts, and under which numbers.

This is stored data. docs/format.md has the grammar, and tests/golden holds it still.
"""

from freshspan.layout.checks import MAX_HOLDERS
from freshspan.layout.encoding import VERSION, LayoutError, decode, encode, layout_of, named_holders
from freshspan.layout.runs import MAX_ITEMS
from freshspan.layout.structure import Address, BorrowedItems, HolderLayout, Layout, ListLayout, TextLayout

__all__ = [
    "MAX_HOLDERS",
    "MAX_ITEMS",
    "VERSION",
    "Address",
    "BorrowedItems",
    "HolderLayout",
    "Layout",
    "LayoutError",
    "ListLayout",
    "TextLayout",
    "decode",
    "encode",
    "layout_of",
    "named_holders",
]
