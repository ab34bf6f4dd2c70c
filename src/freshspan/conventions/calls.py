"""Where frameworks record the rest of a model call: its request, reply, model and token counts.

In each row the first name that a span has is read. `lists` says where the history is.
"""

# The request

#: Attributes that hold the whole request as JSON.
REQUESTS = (
    *("input.value", "gcp.vertex.agent.llm_request", "langfuse.observation.input", "mlflow.spanInputs"),
    *("gen_ai.prompt", "genkit:input"),
)
#: Members of a request, and members that may hold those in turn.
REQUEST_TOOLS = ("tools", "functions")
REQUEST_INSTRUCTIONS = ("instructions", "system", "system_instruction", "systemInstruction", "system_prompt")
REQUEST_TEXTS = ("prompt", "input", "contents")
REQUEST_SECTIONS = ("config", "toolConfig")
#: Where most histories are: a JSON array that is one of these attributes, or such a member of it.
USUAL_HISTORIES = ("gen_ai.input.messages", *REQUESTS, "ai.prompt.messages", "gen_ai.request.messages")
REQUEST_HISTORIES = ("messages", "input", "contents")
#: Members that name a history which the provider holds.
PREVIOUS_RESPONSE, CONVERSATION = "previous_response_id", "conversation"
#: Strings in `input.value` that are the `repr` of a request or of its history (DSPy, LlamaIndex).
REPR_PATHS = (("ev",), ("prompt",), ("history",), ("inputs", "history"))
#: The last member of the path to a history that lacks the latest question (Cohere).
WITHOUT_QUESTION = "chat_history"
#: Langfuse's LangChain handler appends each tool's definition to this history, as a tool message.
TOOLS_IN_HISTORY = "langfuse.observation.input"

INSTRUCTIONS = "gen_ai.system_instructions"
#: The Agents SDK records its instructions only at the start of the flat history.
FLAT_MESSAGE, FLAT_ROLE = "llm.input_messages.{}.", "message.role"
FLAT_HISTORY, FLAT_IMAGE = "llm.input_messages.", ".image.url"
TOOLS = ("gen_ai.tool.definitions", "ai.prompt.tools", "gen_ai.request.available_tools", "mlflow.chat.tools")
FLAT_TOOLS = ("llm.tools", "llm.request.functions")
FIRST_FLAT_TOOLS = ("llm.tools.0.tool.json_schema", "llm.tools.0.tool.name", "llm.request.functions.0.name")
#: The prompts of a text completion, as one attribute or flattened.
PROMPTS = "llm.prompts"
MODEL = (
    *("gen_ai.request.model", "llm.request.model_name", "llm.model_name", "ai.model.id"),
    *("langfuse.observation.model.name", "mlflow.llm.model", "gen_ai.response.model"),
)
#: Failing those, and the request's own member: Genkit's, Monocle's, and what people write by hand.
OTHER_MODELS = ("genkit:name", "entity.2.name", "model", "model_name", "model.name")
#: Temperature and the like, as a JSON object or else flattened.
SETTINGS = ("llm.invocation_parameters", "langfuse.observation.model.parameters", "invocation_params")
FLAT_SETTINGS = "gen_ai.request"
NO_SETTINGS = frozenset(("model", "messages", "available_tools", *REQUEST_TOOLS, *REQUEST_INSTRUCTIONS))
#: Some instrumentors copy these from the response into the settings. They differ on every call.
PER_CALL_SETTINGS = frozenset(("id", "created_at", "completed_at", PREVIOUS_RESPONSE))

# The reply

#: Attributes that hold the provider's response, or the reply alone.
RESPONSES = (
    *("output.value", "gcp.vertex.agent.llm_response", "langfuse.observation.output", "mlflow.spanOutputs"),
    "genkit:output",
)
#: On a span with none of those, how the name of an attribute ends that may have the reply.
REPLY_NAME = r"(?:^|[._:])(?:output|response|reply|completion|answer)(?:[._](?:text|body|messages?))?$"
RESPONSE_IDS = ("gen_ai.response.id", "ai.response.id")
OUTPUT_MESSAGES = "gen_ai.output.messages"
#: Flat lists: one whose items together are the reply, and one of alternatives.
FLAT_REPLY, FLAT_CHOICES = "llm.output_messages", "gen_ai.completion"
FIRST_FLAT_CALL = f"{FLAT_CHOICES}.0.function_call.name"
#: The event that holds a reply, and the attribute in which an event may have its whole body.
CHOICE_EVENT, EVENT_BODY = "gen_ai.choice", "gen_ai.event.content"
#: Vercel's AI SDK and Sentry give each piece of the reply an attribute.
REPLY_TEXT = ("ai.response.text", "ai.response.object", "ai.result.text")
REPLY_REASONING = ("ai.response.reasoning",)
REPLY_CALLS = ("ai.response.toolCalls", "ai.result.toolCalls", "gen_ai.response.tool_calls")
#: Sentry's holds a text, or as JSON a message or a list of either.
REPLY_TEXT_OR_MESSAGE = "gen_ai.response.text"
#: In these Sentry writes a member that is None as the text "None".
NONE_AS_TEXT = ("gen_ai.request.messages", REPLY_TEXT_OR_MESSAGE)
#: What OpenInference writes in place of content that it was told to hide.
REDACTED = "__REDACTED__"

# Token counts: of the prompt, of the reply, read from the cache, written to the cache

TOKENS = (
    (
        *("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        *("ai.usage.inputTokens", "ai.usage.promptTokens"),
    ),
    (
        *("llm.token_count.completion", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        *("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ),
    (
        *("llm.token_count.prompt_details.cache_read", "gen_ai.usage.cache_read.input_tokens"),
        *("gen_ai.usage.cache_read_input_tokens", "gen_ai.usage.input_tokens.cached"),
        *("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
    ),
    (
        *("llm.token_count.prompt_details.cache_write", "gen_ai.usage.cache_creation.input_tokens"),
        *("gen_ai.usage.cache_creation_input_tokens", "gen_ai.usage.input_tokens.cache_write"),
        *("gen_ai.usage.cache_write.input_tokens", "ai.usage.inputTokenDetails.cacheWriteTokens"),
    ),
)
#: On a span with none of those: in the response's `usage`, among its attributes or in an event.
PROVIDER_TOKENS = (
    ("input_tokens", "prompt_tokens", "inputTokens"),
    ("output_tokens", "completion_tokens", "outputTokens"),
    ("cache_read_input_tokens", "cachedContentTokens"),
    ("cache_creation_input_tokens",),
)
#: Attributes that hold all the counts as a JSON object, and its members.
USAGE = ("mlflow.chat.tokenUsage", "langfuse.observation.usage_details")
USAGE_MEMBERS = (
    ("input_tokens", "prompt_tokens", "input"),
    ("output_tokens", "completion_tokens", "output"),
    ("cache_read_input_tokens", "input_cache_read", "input_cached_tokens", "cached_tokens"),
    ("cache_creation_input_tokens", "input_cache_creation"),
)
USAGE_DETAILS = ("prompt_tokens_details", "input_tokens_details")
#: Langfuse subtracts each detail, such as `input_cache_read`, from these members.
USAGE_REMAINDERS = ("input", "output")

# Other spans

#: Where a chain or an agent span has its state, and the members of that which may be a history.
STATE = (
    *("input.value", "pydantic_ai.all_messages", "traceloop.entity.input", "gen_ai.task.input"),
    *("ai.prompt", "output.value", "traceloop.entity.output", "gen_ai.task.output"),
)
STATE_HISTORIES = ("messages", "history", "chat_history", "message_history")
#: Pydantic AI makes up a value for this session attribute on every run, also on a sub-agent's.
RUN_SESSION = "gen_ai.conversation.id"
#: On a tool's span: which call it carries out.
TOOL_CALL_IDS = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
