"""When delivered content is sent again, since a backend can answer 200 and still lose a request.

Requests are counted and not calls, because the calls in one request are lost together. They count from 1.
"""

import math
from enum import Enum, auto

#: A ledger's 8th request is a catch-up, and every 16th after it. Each covers the 24 requests before it.
_FIRST = 8
_EVERY = 16
_REACH = 24
#: A piece is sent again no sooner than this many requests later, so that one outage does not take both.
_PIECE_DELAY = 10
#: The same for a piece of a message, which its ledger will most likely have sent again by then.
_MESSAGE_PIECE_DELAY = 64
#: Pieces become due only on every 4th request, so that neighbours in an array go together.
_PIECE_STRIDE = 4


class Resending(Enum):
    ON = auto()
    #: The driver reads back what it sent. Catch-ups are planned in case that stops working, and not sent.
    ON_STANDBY = auto()
    OFF = auto()

    @property
    def is_planned(self) -> bool:
        return self is not Resending.OFF


def of_messages(request: int) -> tuple[int, ...]:
    """The later requests of a ledger that carry again what this one carries first.

    A catch-up covers the requests just before it, so its extra messages adjoin the window. For example,
    requests 8 and 24 carry again what request 5 carried first.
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
    due = latest + (_MESSAGE_PIECE_DELAY if in_ledger else _PIECE_DELAY)
    return math.ceil(due / _PIECE_STRIDE) * _PIECE_STRIDE
