"""How a text is taken apart into pieces, and how a layout says which of them are left out.

The engine and restoring both use these modules, and stored spans depend on them: see docs/format.md.
Texts are UTF-8 bytes throughout.
"""

#: The most that the texts of one span may restore to. It is also the most that OTLP servers take.
MAX_TEXT_BYTES = 64 * 2**20
