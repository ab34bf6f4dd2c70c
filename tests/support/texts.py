"""Made-up text, and random values that mix nested JSON, escaping, `repr` and edits."""

import json
import re
from random import Random


def prose(seed, size=600):
    """Lines of made-up words, the same for the same seed."""
    random, lines = Random(str(seed)), [f"{seed}"]
    while sum(map(len, lines)) < size:
        lines.append(" ".join(random.randbytes(3).hex() for _ in range(random.randint(3, 12))))
    return "\n".join(lines)


#: What trips up a parser, or looks like freshspan's own notes.
ODD = [
    *("[freshspan: 12 kB omitted]", "[freshspan: 300 B omitted]\n", "{}", "[]", "\\n", "\\", "\r\n", "\n\n"),
    *(
        "é😀\u2028",
        "it's",
        '"quoted"',
        "], {",
        "<a & b>/",
        "\x1b\x7f",
        "-----BEGIN X-----\n",
        "-----END X-----\n",
    ),
]


class Call:
    def __init__(self, *arguments):
        self.arguments = arguments

    def __repr__(self):
        return f"Message({', '.join(f'f{at}={value!r}' for at, value in enumerate(self.arguments))})"


def _dumps(value, **more):
    return json.dumps(value, default=repr, **more)


WRITERS = [
    _dumps,
    lambda value: _dumps(value, ensure_ascii=False, separators=(",", ":")),
    lambda value: _dumps(value, indent=1),
    # As PHP and Go escape, and as nobody does.
    lambda value: _dumps(value).replace("/", "\\/"),
    lambda value: re.sub(
        "[<>&\u2028]", lambda found: f"\\u{ord(found[0]):04x}", _dumps(value, ensure_ascii=False)
    ),
    lambda value: _dumps(value, ensure_ascii=False).replace("<", "\\u003c").replace("/", "\\/"),
    repr,
]


class Values:
    """Values for one conversation. Later ones reuse, extend and edit earlier ones."""

    def __init__(self, random, word="word"):
        self.random, self.word, self.texts, self.items, self.lists = random, word, [], [], [[], []]

    def text(self):
        random = self.random
        if self.texts and random.random() < 0.45:
            return random.choice(self.texts)
        text = f"{self.word} {prose(random.random(), random.choice([5, 70, 300, 900]))}"
        if self.texts and random.random() < 0.5:
            old = random.choice(self.texts)
            at = random.randrange(len(old) + 1)
            text = old[:at] + random.choice([text, *ODD]) + old[at + random.choice([0, 0, 30]) :]
        elif random.random() < 0.3:
            text = random.choice(
                [random.choice(ODD), text + random.choice(ODD), random.choice(ODD) * 30 + text]
            )
        self.texts.append(text)
        return text

    def value(self, depth=3):
        random = self.random
        kind = random.randrange(9) if depth else 0
        if kind < 2:
            return self.text()
        if kind == 2 and self.items:
            return random.choice(self.items)
        if kind == 3:
            return random.choice([1, None, float("nan"), "short", (), "\ud800" * (random.random() < 0.1)])
        inner = [self.value(depth - 1) for _ in range(random.randint(1, 3))]
        made = {4: list, 5: tuple, 6: lambda values: Call(*values), 7: self.written}.get(
            kind, lambda values: {f"k{at}": value for at, value in enumerate(values)}
        )(inner)
        if len(repr(made)) < 20_000:
            self.items.append(made)
        return made

    def growing(self):
        """One of two lists that mostly grow."""
        items = self.random.choice(self.lists)
        items.append(self.value(2))
        if self.random.random() < 0.2:
            items[self.random.randrange(len(items))] = self.value(1)
        return list(items)

    def written(self, value):
        return self.random.choice(WRITERS)(value)

    def attribute(self):
        kind = self.random.randrange(5)
        value = [
            self.text,
            self.value,
            self.growing,
            lambda: {"state": self.growing(), "more": self.value()},
        ][kind % 4]()
        # OTLP cannot send a lone surrogate.
        return (value if kind == 0 else self.written(value)).encode(errors="backslashreplace").decode()
