"""When delivered content is sent again, since a backend can answer 200 and still lose a request.

Requests are counted and not calls, because the calls in one request are lost together. They count from 1.
"""

import math
from functools import lru_cache

_FIRST, _EVERY, _REACH = 8, 16, 24
_PIECE_DELAY, _PIECE_STRIDE, _LEDGER_PATIENCE = 10, 4, 64


@lru_cache(maxsize=1024)
def of_messages(request: int) -> tuple[int, ...]:
    """The later requests of a ledger that carry again what this one carries first.

    The 8th, and every 16th after it, carries what the 24 before it did. So the extra messages adjoin the
    window, and most calls have none.
    """
    following = request + 1 + (_FIRST - request - 1) % _EVERY
    return tuple(range(following, request + _REACH + 1, _EVERY))


def of_piece(first: int, latest: int, in_ledger: bool) -> float:
    """From which request of a pool a piece is to be sent again, given the first and latest that carried it.

    Nobody reads pieces in order, so one more copy, well apart, is enough. For a piece of a message, the
    pool leaves that to the ledger for a while.
    """
    if latest >= first + _PIECE_DELAY:
        return math.inf
    if first == 1 and latest < _FIRST and not in_ledger:
        # Much relies on a pool's first request.
        return _FIRST
    due = latest + (_LEDGER_PATIENCE if in_ledger else _PIECE_DELAY)
    return due + -due % _PIECE_STRIDE
