"""What an attribute's name tells of its text. The repeats step needs none of this to find a repeat, only
to leave in place what a reader looks for."""

import re

from freshspan.conventions import calls
from freshspan.conventions.kinds import AGENT_NAME_KEYS, SESSION_KEYS, USER_KEYS

#: Never changed: errors, ids and names, and the JSON that Phoenix parses and stores in another form.
UNTOUCHED = re.compile(
    r"^(exception|freshspan)\.|(metadata|tool\.parameters|prompt_template\.variables)$|[._](id|name|model|role)$|"
    + "|".join(f"^{re.escape(key)}$" for key in (*SESSION_KEYS, *USER_KEYS, *AGENT_NAME_KEYS))
)

#: The forms of a model call that viewers read: one attribute for each field, or JSON.
VIEWED_FLAT = (
    *("llm.input_messages.", "llm.output_messages.", "llm.tools.", "llm.prompts.", "llm.choices."),
    *("gen_ai.prompt.", "gen_ai.completion.", "llm.request.functions."),
)
VIEWED_JSON = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions")
#: Events with such a name are read by viewers too.
VIEWED_EVENTS = "gen_ai."
#: Tool definitions where viewers read them. The flat lists are known by their first item.
VIEWED_TOOLS = (*calls.TOOLS, "llm.tools.0.tool.json_schema", "llm.request.functions.0.name")
FLAT_HISTORIES = ("llm.input_messages.", "gen_ai.prompt.")
FLAT_TOOLS = tuple(f"{name}." for name in calls.FLAT_TOOLS)

#: Names of attributes: a model's reply, instructions, any span's input or output, a tool's description.
REPLY = re.compile(r"output|response|completion|choice|result|answer|function_call", re.IGNORECASE)
INSTRUCTIONS = re.compile(r"instruction|system", re.IGNORECASE)
INPUT_OR_OUTPUT = re.compile(r"input|output|prompt|response|result|messages", re.IGNORECASE)
CONTENT = re.compile(
    rf"{INPUT_OR_OUTPUT.pattern}|completion|content|tool|document|instruction|schema", re.IGNORECASE
)
DESCRIPTION = re.compile(r"description|schema")
TOOLS = re.compile(r"tools|functions", re.IGNORECASE)

#: Names of a request's members.
TOOL_MEMBERS = ("tools", "functions", "function_tools", "toolConfig")
INSTRUCTION_MEMBERS = calls.REQUEST_INSTRUCTIONS
PROMPT_MEMBERS = ("prompt", "input", "query", "question", "message")
#: Members that hold what a message says.
MESSAGE_MEMBERS = (
    "content",
    "parts",
    "blocks",
    "tool_calls",
    "data",
    "kwargs",
    "message",
    "additional_kwargs",
)
#: Of those, the ones that hold nothing else.
CONTENT_MEMBERS = ("content", "parts")
#: The members of a response that echo the request's history.
ECHO_MEMBERS = (
    "messages",
    "input",
    "contents",
    "history",
    "chat_history",
    "automatic_function_calling_history",
)
