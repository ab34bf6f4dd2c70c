"""Write a trajectory in the Agent Trajectory Interchange Format, version 1.8."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import to_builtins

from freshspan.prompts.chat import chat_tools
from freshspan.prompts.model import Media, Other, Part, Reasoning, Text, ToolCall, ToolResult
from freshspan.prompts.values import parsed, present, timestamp
from freshspan.prompts.writing.trajectories import Trajectory, TrajectoryStep

#: Saves inline content as a file, and gives its path from the trajectory's directory. None if it cannot.
SaveMedia = Callable[[Media], str | None]

#: The media types that ATIF has a place for, with their files' extensions.
EXTENSIONS = {
    **{f"image/{name}": name for name in ("jpeg", "png", "gif", "webp")},
    **{f"audio/{name}": name for name in ("wav", "aac", "ogg", "flac", "webm", "aiff", "mp3")},
    "audio/mpeg": "mp3",
    "audio/mp4": "m4a",
}
_MEDIA_TYPES = {extension: media_type for media_type, extension in EXTENSIONS.items()} | {"jpg": "image/jpeg"}
_SOURCES = {"assistant": "agent", "system": "system", "developer": "system"}


def atif_document(trajectory: Trajectory, save: SaveMedia) -> dict[str, Any]:
    entries = trajectory.entries
    model = next((entry.model for entry in entries if entry.model), None)
    counts = [entry.tokens for entry in entries if entry.tokens]
    inner = [each for entry in entries for _, each in entry.delegated]
    incomplete = list(_incomplete(trajectory))
    return present(
        schema_version="ATIF-v1.8",
        session_id=trajectory.caller.tenant.session,
        trajectory_id=trajectory.id,
        agent=present(
            name=trajectory.name,
            version=trajectory.version,
            model_name=model,
            tool_definitions=chat_tools(trajectory.tools.values()) or None,
        ),
        steps=[_step(number, entry, save) for number, entry in enumerate(entries, 1)],
        notes=f"Incomplete: the prompts of {len(incomplete)} call(s) have gaps." if incomplete else None,
        final_metrics=present(
            total_prompt_tokens=_total([each.prompt for each in counts]),
            total_completion_tokens=_total([each.completion for each in counts]),
            total_cached_tokens=_total([each.cache_read for each in counts]),
            total_steps=len(entries),
        ),
        extra={"incomplete": incomplete} if incomplete else None,
        subagent_trajectories=[atif_document(each, save) for each in inner] or None,
    )


def _incomplete(trajectory: Trajectory) -> Iterator[str]:
    yield from trajectory.incomplete
    for entry in trajectory.entries:
        for _, inner in entry.delegated:
            yield from _incomplete(inner)


def _total(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _step(number: int, entry: TrajectoryStep, save: SaveMedia) -> dict[str, Any]:
    source, parts, tokens = _SOURCES.get(entry.message.role, "user"), entry.message.parts, entry.tokens
    # Only an agent's step may hold calls and reasoning. In any other they are kept in `extra`.
    calls = entry.message.tool_calls if source == "agent" else []
    thoughts = [part for part in parts if isinstance(part, Reasoning) and source == "agent"]
    ids = [call.id or f"call_{number}_{index}" for index, call in enumerate(calls, 1)]
    message, unplaced = _content([part for part in parts if part not in calls and part not in thoughts], save)
    results = _results(entry, ids, save)
    metrics = tokens and present(
        prompt_tokens=tokens.prompt, completion_tokens=tokens.completion, cached_tokens=tokens.cache_read
    )
    return present(
        step_id=number,
        timestamp=timestamp(entry.time),
        source=source,
        model_name=entry.model or None,
        message=message,
        reasoning_content="\n".join(part.text for part in thoughts if part.text) or None,
        tool_calls=[_call(call_id, call) for call_id, call in zip(ids, calls, strict=True)] or None,
        observation={"results": results} if results else None,
        metrics=metrics or None,
        llm_call_count=1 if tokens else None,
        is_copied_context=entry.copied or None,
        extra={**entry.extra, **present(other_parts=unplaced or None)} or None,
    )


def _call(call_id: str, call: ToolCall) -> dict[str, Any]:
    arguments = parsed(call.arguments)
    written = {"tool_call_id": call_id, "function_name": call.name, "arguments": arguments}
    # ATIF takes only an object, and a model may write anything.
    return (
        written
        if isinstance(arguments, dict)
        else written | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}
    )


def _results(entry: TrajectoryStep, ids: Sequence[str], save: SaveMedia) -> list[dict[str, Any]]:
    references: dict[int | None, list[dict[str, str]]] = {}
    for index, inner in entry.delegated:
        references.setdefault(index, []).append({"trajectory_id": inner.id})
    results = [
        present(
            source_call_id=None if index is None else ids[index],
            **_result(result, index is None, save),
            subagent_trajectory_ref=None if index is None else references.pop(index, None),
        )
        for index, result in entry.results
    ]
    return results + [
        present(source_call_id=None if index is None else ids[index], subagent_trajectory_ref=listed)
        for index, listed in references.items()
    ]


def _result(result: ToolResult, has_no_call: bool, save: SaveMedia) -> dict[str, Any]:
    content, unplaced = _content(result.parts, save)
    extra = present(
        is_error=result.is_error or None,
        tool_call_id=(has_no_call and result.call_id) or None,
        other_parts=unplaced or None,
    )
    return {"content": content, "extra": extra or None}


def _content(parts: Sequence[Part], save: SaveMedia) -> tuple[str | list[dict[str, Any]], list[Any]]:
    """The parts as ATIF's content, and those for which that has no place."""
    content: list[dict[str, Any]] = []
    unplaced = []
    for part in parts:
        if isinstance(part, Text) or (isinstance(part, Other) and part.is_summary):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Media) and (source := _source(part, save)):
            content.append({"type": source["media_type"].partition("/")[0], "source": source})
        elif isinstance(part, Other):
            unplaced.append(parsed(part.text) if part.is_json else {"type": part.type, "text": part.text})
        else:
            unplaced.append(to_builtins(part))
    if all(each["type"] == "text" for each in content):
        return "\n".join(each["text"] for each in content), unplaced
    return content, unplaced


def _source(media: Media, save: SaveMedia) -> dict[str, str] | None:
    path = None
    media_type = media.media_type
    if media.url.startswith("data:"):
        path = save(media) if media_type in EXTENSIONS else None
    elif "://" in media.url:
        path = media.url
        media_type = media_type or _MEDIA_TYPES.get(path.partition("?")[0].rpartition(".")[2].lower(), "")
    return {"media_type": media_type, "path": path} if path and media_type in EXTENSIONS else None
