"""The annotation on a message. Histories are stored with it, so it is checked whenever it is read."""

from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, NamedTuple, get_args

from freshspan.lifetimes.messages import field, results_of

KEY: Final = "freshspan"

Expiry = Literal["step", "turn"]


class Lifetime(NamedTuple):
    expires: Expiry | None = None
    tags: tuple[str, ...] = ()
    keep_last: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, members: object) -> "Lifetime":
        if not isinstance(members, Mapping) or not set(members).issubset(cls._fields):
            raise ValueError(f'a message\'s "{KEY}" must be a dict of {", ".join(cls._fields)}')
        expires = members.get("expires")
        if expires is not None and expires not in get_args(Expiry):
            raise ValueError(f"expires must be 'step' or 'turn', not {expires!r}")
        return cls(expires, _names(members, "tags"), _names(members, "keep_last"))

    def as_json(self) -> dict[str, Any]:
        members = {"expires": self.expires, "tags": list(self.tags), "keep_last": list(self.keep_last)}
        return {name: value for name, value in members.items() if value}


_FOREVER = Lifetime()


def lifetime_of(message: object) -> Lifetime:
    members = field(message, KEY)
    return _FOREVER if members is None else Lifetime.from_json(members)


def is_user_prompt(message: object) -> bool:
    """Whether the message starts a turn: it is the user's, and neither a reminder nor a tool result."""
    lifetime = lifetime_of(message)
    is_reminder = lifetime.expires or lifetime.keep_last
    return field(message, "role") == "user" and not is_reminder and not results_of(message)


def _names(members: Mapping[str, Any], member: str) -> tuple[str, ...]:
    value = members.get(member)
    if value is None:
        return ()
    # A lone string is one name. Taken as a list, its letters would match unrelated tags.
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{member} must be a list of strings, not {value!r}")
    return names
