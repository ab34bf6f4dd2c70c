"""Workloads for those who have no conversations at hand. The words are nonsense, and the same each time."""

import json
import random
from itertools import accumulate

from benchmarks.workloads import Conversation, Message, Workload
from freshspan.demo.script import RELEASE_AGENT, Step, Turn


class _Writer:
    """Draws words as unevenly as a language does, so that the text compresses about as well."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        syllables = [consonant + vowel for consonant in "bdfghklmnprstvw" for vowel in "aeiou"]
        self._words = ["".join(self._random.choices(syllables, k=1 + n % 3)) for n in range(5000)]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def text(self, words: int) -> str:
        count = self._random.randint(words // 2, words * 3 // 2)
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=count))

    def message(self, role: str, words: int) -> Message:
        return {"role": role, "content": self.text(words)}

    def step(self, result_words: int) -> list[Message]:
        call_id = f"call_{self._random.getrandbits(64):016x}"
        function = {"name": "tool_0", "arguments": json.dumps({"query": self.text(8)})}
        return [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            {**self.message("tool", result_words), "tool_call_id": call_id},
        ]

    def tools(self, count: int) -> list[Message]:
        parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
        functions = [
            {"name": f"tool_{number}", "description": self.text(60), "parameters": parameters}
            for number in range(count)
        ]
        return [{"type": "function", "function": function} for function in functions]


def chat(calls: int) -> Conversation:
    """Short questions and answers."""
    writer = _Writer()
    turns = [writer.message(role, 20) for _ in range(calls) for role in ("user", "assistant")]
    return Conversation("chat", [writer.message("system", 40), *turns])


def tool_loop(steps: int) -> Conversation:
    """One task, and a single turn that goes on and on."""
    writer = _Writer()
    messages = [writer.message("system", 200), writer.message("user", 150)]
    messages += [message for _ in range(steps) for message in writer.step(200)]
    return Conversation("tool-loop", [*messages, writer.message("assistant", 80)], writer.tools(3))


def short_conversations(count: int) -> list[Conversation]:
    """A few turns each, under long instructions and many tools."""
    writer = _Writer()
    instructions, tools = writer.message("system", 1500), writer.tools(14)

    def turn() -> list[Message]:
        return [writer.message("user", 25), *writer.step(100), writer.message("assistant", 50)]

    return [
        Conversation(f"short-{number}", [instructions, *(each for _ in range(7) for each in turn())], tools)
        for number in range(count)
    ]


def agent_turns(count: int, session: int) -> list[Turn]:
    """Turns of two model calls each, for the demo's player, which also records the framework's state."""
    writer = _Writer(session)

    def turn() -> Turn:
        step = Step("inspect", writer.text(2), {"result": writer.text(40)})
        return Turn(RELEASE_AGENT, writer.text(12), [step], writer.text(20))

    return [turn() for _ in range(count)]


def workloads() -> list[Workload]:
    return [
        Workload("generated chat", [chat(200)]),
        Workload("generated tool loop", [tool_loop(120)]),
        Workload("generated short", short_conversations(8)),
    ]
