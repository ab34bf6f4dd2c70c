"""The options, their checks and their environment variables."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypedDict, get_args

from freshspan.engine.policies import POLICIES, Policy

logger = logging.getLogger("freshspan")

Window = Literal["turn", "delta", "lossy", "full"]
ShareWithin = Literal["session", "trace", "service"]


class _DefaultSize(int):
    """Marks a size as our default, so that it can be told from the same number given by a user."""


_DEFAULT_REQUEST_BYTES = _DefaultSize(4_000_000)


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
    max_request_bytes: int = _DEFAULT_REQUEST_BYTES
    max_state_bytes: int = 64_000_000
    lift_limits: bool = True
    resend: bool = True

    @property
    def policy(self) -> Policy:
        return POLICIES[self.window]

    @property
    def requests_may_grow(self) -> bool:
        """Whether `max_request_bytes` may give way to a slow backend. A value that a user gave never does."""
        return isinstance(self.max_request_bytes, _DefaultSize)

    @property
    def shares_across_sessions(self) -> bool:
        """False also where a command has swapped in another window, as `report` does to compare them."""
        return self.share_within == "service" and self.policy.omits_instructions_and_tools

    @classmethod
    def resolve(cls, arguments: Mapping[str, Any], inherited: "Options | None" = None) -> "Options":
        """Take each option from `arguments`, else from `inherited` or the environment, else its default.

        A bad argument raises an error. A bad variable is logged and ignored.
        """
        for name, value in arguments.items():
            if name not in _CHECKS:
                raise TypeError(f"unknown option {name!r}; the options are {', '.join(_CHECKS)}")
            if not _CHECKS[name].accepts(value):
                raise ValueError(f"{name} must be {_CHECKS[name].expected}, not {value!r}")
        if inherited is None:
            unset = [field for field in fields(cls) if field.name not in arguments]
            inherited = cls(**{field.name: _from_environment(field.name, field.default) for field in unset})
        options = replace(inherited, **arguments)
        if options.share_within == "service" and not options.shares_across_sessions:
            problem = f"needs the window 'delta', and the window is {options.window!r}"
            if "share_within" in arguments:
                raise ValueError(f"share_within='service' {problem}")
            logger.warning("share_within='service' (FRESHSPAN_SHARE_WITHIN) %s; using 'session'", problem)
            return replace(options, share_within="session")
        return options


@dataclass(frozen=True)
class _Check:
    expected: str
    accepts: Callable[[Any], bool]


def _one_of(choices: tuple[str, ...]) -> _Check:
    return _Check("one of " + ", ".join(map(repr, choices)), lambda value: value in choices)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


_POSITIVE = _Check("a positive integer", lambda value: _is_integer(value) and value > 0)
_FLAG = _Check("True or False", lambda value: type(value) is bool)
_CHECKS = {
    "window": _one_of(get_args(Window)),
    "turns": _POSITIVE,
    "max_turn_bytes": _Check(
        "a number of bytes, or None for no limit",
        lambda value: value is None or (_is_integer(value) and value >= 0),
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
    if _CHECKS[name].accepts(value):
        return value
    logger.warning("%s must be %s, not %r; using %r", variable, _CHECKS[name].expected, text, default)
    return default
