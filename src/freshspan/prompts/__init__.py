"""Read a model call's span as provider-neutral messages. No I/O."""

from freshspan.prompts.model import (
    Media,
    Message,
    Other,
    Part,
    Prompt,
    Reasoning,
    Text,
    Tokens,
    Tool,
    ToolCall,
    ToolResult,
)
from freshspan.prompts.reading.messages import read_message
from freshspan.prompts.reading.prompt import is_model_call, read_prompt

__all__ = [
    "Media",
    "Message",
    "Other",
    "Part",
    "Prompt",
    "Reasoning",
    "Text",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolResult",
    "is_model_call",
    "read_message",
    "read_prompt",
]
