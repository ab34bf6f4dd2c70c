"""Shapes of traffic. Each yields the histories of one session's calls, without end."""

import base64
import random
from itertools import count

from support.chat import assistant, calls, result, system, user

PADDING = "." * 300


def growing(topic="", opening=()):
    history = [system(), *opening]
    for turn in count():
        history.append(user(f"{topic}q{turn}{PADDING}"))
        yield list(history)
        history.append(assistant(f"{topic}a{turn}{PADDING}"))


def tool_loop():
    history = [system(), user("Fix the build.")]
    for step in count():
        yield list(history)
        history += [calls(f"c{step}"), result(f"c{step}", f"r{step}{PADDING}")]


def sliding_window():
    return ([history[0], *history[1:][-21:]] for history in growing())


def retrieval_rewrites_the_question():
    for turn, (*earlier, question) in enumerate(growing()):
        yield [*earlier, user(f"found {turn}{PADDING * 10}{question['content']}")]


def timestamp_in_the_instructions():
    return ([system(f"It is second {now}."), *history[1:]] for now, history in enumerate(growing()))


def masked_old_results():
    for history in tool_loop():
        old = [result(m["tool_call_id"], "[masked]") if m["role"] == "tool" else m for m in history[:-6]]
        yield old + history[-6:]


def _cache_markers(*back):
    for history in growing():
        for at in back:
            if at < len(history):
                block = {
                    "type": "text",
                    "text": history[-at]["content"],
                    "cache_control": {"type": "ephemeral"},
                }
                history[-at] = user([block])
        yield history


def one_cache_marker():
    return _cache_markers(1)


def two_cache_markers():
    return _cache_markers(1, 3)


def moving_reminder():
    return ([*history, user("Remember the list.")] for history in tool_loop())


def best_of_three_with_retries():
    for history in growing():
        yield from (history, history, [*history, assistant("not JSON"), user("Try again.")])


def branching():
    """Three branches of one start, in turn, each with an edit of its question now and then."""
    start = [user(f"start{PADDING}"), assistant("go on")] * 3
    for turn, histories in enumerate(zip(*(growing(name, start) for name in "xyz"), strict=True)):
        yield from histories
        if turn % 3 == 0:
            yield [*histories[0][:-1], user(f"edited {turn}")]


def guardrails():
    for history in growing():
        yield [system("Is this safe?"), history[-1]]
        yield history
        yield [system("Give a title."), user(f"title of {len(history)}")]


def early_document():
    return growing(opening=[user("word " * 40_000), assistant("Read.")])


def early_image():
    url = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(150_000)).decode()
    return growing(opening=[user([{"type": "image_url", "image_url": {"url": url}}]), assistant("A cat.")])


def all_redacted():
    return ([{**message, "content": "__REDACTED__"} for message in history] for history in growing())


SHAPES = [
    *(growing, tool_loop, sliding_window, retrieval_rewrites_the_question, timestamp_in_the_instructions),
    *(masked_old_results, one_cache_marker, two_cache_markers, moving_reminder, best_of_three_with_retries),
    *(branching, guardrails, early_document, early_image, all_redacted),
]
