"""When delivered content is sent again.

A backend can answer 200 and still lose a request. So the 8th request of a ledger or a pool, and every
16th after it, also carries what the 24 requests before it carried first. Requests are counted and not
calls, because the calls in one request are lost together.
"""

from functools import lru_cache

_FIRST, _EVERY, _REACH = 8, 16, 24


@lru_cache(maxsize=1024)
def covering(request: int) -> tuple[int, ...]:
    """The later requests that carry again what this one carries first. Requests count from 1."""
    following = request + 1 + (_FIRST - request - 1) % _EVERY
    return tuple(range(following, request + _REACH + 1, _EVERY))
