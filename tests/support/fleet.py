"""Short sessions of one service, which share their instructions and tools."""

from support.chat import dialogue, system, tool
from support.texts import prose

RULES = prose("rules", 3000)
TOOLS = [tool(f"tool_{number}") | {"notes": prose(number, 300)} for number in range(3)]
SHARING = {"window": "delta", "share_within": "service", "resend": False}


def play_sessions(rig, count, prefix="s"):
    """Two calls each. The first calls of the first three sessions become the holders."""
    for number in range(count):
        for turn in (1, 2):
            history = [system(RULES), *dialogue(turn, f"{number}:", padding=100)[1:]]
            rig.call(history, tools=TOOLS, session=f"{prefix}{number}")
    assert RULES[:50] not in str(dict(rig.spans[-2].attributes))
    return rig.spans
