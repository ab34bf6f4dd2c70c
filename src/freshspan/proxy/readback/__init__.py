"""Ask the backend for the spans that it has acknowledged, and mend what it has lost.

The rules are in modules without I/O, which are told the time:

    arrivals   how far the backend has come
    holding    which spans to ask for, and when one counts as lost
    watching   which conversations to check for deletions
    standing   whether reading back works for a caller

In each of a caller's `rounds`, `mending` and `deletions` apply them to the answers of `phoenix` or `jaeger`.
The rest of the proxy sees only `service`.
"""

from freshspan.proxy.readback.service import Outgoing, ReadBack, Ticket

__all__ = ["Outgoing", "ReadBack", "Ticket"]
