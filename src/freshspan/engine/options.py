"""The options, their checks and their environment variables."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict, get_args

logger = logging.getLogger("freshspan")

Window = Literal["turn", "delta", "lossy", "full"]
ShareWithin = Literal["session", "trace"]


class OptionArguments(TypedDict, total=False):
    """The keyword arguments of the processor, the exporter and `instrument`."""

    window: Window
    turns: int
    max_turn_bytes: int | None
    share_within: ShareWithin
    max_request_bytes: int
    max_state_bytes: int
    lift_limits: bool
    resend: bool


@dataclass(frozen=True, slots=True)
class Options:
    """Checked options. Each is also read from `FRESHSPAN_` plus its name in capitals."""

    window: Window = "turn"
    turns: int = 1
    max_turn_bytes: int | None = 16_384
    share_within: ShareWithin = "session"
    max_request_bytes: int = 4_000_000
    max_state_bytes: int = 64_000_000
    lift_limits: bool = True
    resend: bool = True

    @classmethod
    def resolve(cls, arguments: Mapping[str, Any]) -> "Options":
        """Take each option from `arguments`, else from the environment, else its default."""
        for name, value in arguments.items():
            if name not in _RULES:
                raise TypeError(f"unknown option {name!r}; the options are {', '.join(_RULES)}")
            if not _RULES[name].accepts(value):
                raise ValueError(f"{name} must be {_RULES[name].expected}, not {value!r}")
        unset = (field for field in fields(cls) if field.name not in arguments)
        return cls(
            **arguments, **{field.name: _from_environment(field.name, field.default) for field in unset}
        )


@dataclass(frozen=True)
class _Rule:
    expected: str
    accepts: Callable[[Any], bool]


def _one_of(choices: tuple[str, ...]) -> _Rule:
    return _Rule("one of " + ", ".join(map(repr, choices)), lambda value: value in choices)


_POSITIVE = _Rule("a positive integer", lambda value: type(value) is int and value > 0)
_FLAG = _Rule("True or False", lambda value: type(value) is bool)
_RULES = {
    "window": _one_of(get_args(Window)),
    "turns": _POSITIVE,
    "max_turn_bytes": _Rule(
        "a number of bytes, or None for no limit",
        lambda value: value is None or (type(value) is int and value >= 0),
    ),
    "share_within": _one_of(get_args(ShareWithin)),
    "max_request_bytes": _POSITIVE,
    "max_state_bytes": _POSITIVE,
    "lift_limits": _FLAG,
    "resend": _FLAG,
}
_WORDS = {"true": True, "false": False, "none": None}


def _from_environment(name: str, default: Any) -> Any:
    variable = f"FRESHSPAN_{name.upper()}"
    text = os.environ.get(variable, "").strip().lower()
    if not text:
        return default
    value = int(text) if text.isdecimal() else _WORDS.get(text, text)
    if _RULES[name].accepts(value):
        return value
    logger.warning("%s must be %s, not %r; using %r", variable, _RULES[name].expected, text, default)
    return default
