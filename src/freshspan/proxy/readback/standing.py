"""Whether reading back works for one caller. Where it does not, catch-ups take its place."""

import math

#: How the warnings end.
CATCH_UPS_ARE_ON = "so lost spans go unnoticed, and catch-ups are on"

#: Held spans stay held through a restart of the backend, so a short silence needs no catch-ups.
_GRACE_SECONDS = 60
#: After this long without an answer, nothing more is held.
_MAX_SILENCE_SECONDS = 600
#: After spans were let go for lack of memory, catch-ups need some calls to reach them.
_CROWDED_SECONDS = 600
#: How long to leave a backend alone that refuses to be read, and one that shows little.
_REFUSED_SECONDS, _SHOWS_LITTLE_SECONDS = 300, 3600
#: In judging whether resending helps, a request counts half as much after this long.
_HALF_LIFE_SECONDS = 180
#: A few spans that can never be stored say nothing about the backend.
_MIN_VAIN_REQUESTS = 5


class Standing:
    def __init__(self) -> None:
        self.has_answered = False
        #: Whether a request has ever appeared in full.
        self.has_shown = False
        #: Since when the backend has answered every question, and since when none. One is infinite.
        self.answering_since = math.inf
        self._silent_since = math.inf
        self._crowded_until = -math.inf
        #: Until then nothing is held or asked.
        self._paused_until = -math.inf
        #: Recent requests that appeared in full, and that were absent even after they were sent again.
        self._shown = 0.0
        self._vain = 0.0
        self._counted_at = -math.inf

    def is_paused(self, now: float) -> bool:
        return now < self._paused_until

    def is_working(self, now: float) -> bool:
        """Whether a loss would be noticed and mended, so that the caller's spans need no catch-ups."""
        if self.is_paused(now) or now < self._crowded_until:
            return False
        return self.has_answered and now - self._silent_since < _GRACE_SECONDS

    def is_silent(self, now: float) -> bool:
        """Whether the backend has given no answer for so long that catch-ups are on."""
        return now - self._silent_since >= _GRACE_SECONDS

    def note_answer(self, now: float) -> None:
        self.has_answered = True
        self.answering_since = min(self.answering_since, now)
        self._silent_since = math.inf

    def note_silence(self, now: float) -> None:
        self.answering_since = math.inf
        self._silent_since = min(self._silent_since, now)
        if now - self._silent_since >= _MAX_SILENCE_SECONDS:
            self._pause(now + _REFUSED_SECONDS)

    def note_refusal(self, now: float) -> None:
        """A gateway may refuse anything while its backend restarts. So only a first answer is final."""
        if self.has_answered:
            self.note_silence(now)
        else:
            self._pause(now + _REFUSED_SECONDS)

    def note_crowding(self, now: float) -> None:
        self._crowded_until = now + _CROWDED_SECONDS

    def note_shown(self, requests: int, now: float) -> None:
        self._fade(now)
        self._shown += requests
        self.has_shown = self.has_shown or requests > 0

    def note_vain(self, share: float, now: float) -> None:
        """This share of a request is still absent after it was sent again, as behind a sampler."""
        self._fade(now)
        self._vain += share
        if self._vain >= _MIN_VAIN_REQUESTS and 2 * self._vain > self._shown:
            self._pause(now + _SHOWS_LITTLE_SECONDS)

    def _fade(self, now: float) -> None:
        weight = 0.5 ** ((now - self._counted_at) / _HALF_LIFE_SECONDS)
        self._shown *= weight
        self._vain *= weight
        self._counted_at = now

    def _pause(self, until: float) -> None:
        self._paused_until = until
        self.has_answered = False
        self._silent_since = math.inf
