"""What one JSON message of a model server says: its text, its ending, or that it failed."""

import json
from typing import Any

JsonObject = dict[str, Any]

_MOST_TOKENS = 2**31
_SUMMARY_KEYS = ("usage", "details", "meta_info")
_REASON_KEYS = ("finish_reason", "stop_reason", "done_reason", "stop_type")
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_FAILED_REASONS = ("error", "abort", "server_interrupted")
_FAILED_RESPONSES = ("failed", "cancelled")
_LMI_BATCH_FAILURE = "Batch inference failed"  # its `code` can be 200


def failure_in(message: JsonObject) -> str | None:
    """The text of the failure that a message reports, other than in one of its `choices`."""
    if error := message.get("error"):
        return describe(error)
    if (
        "error" in (message.get("object"), message.get("type"))
        or 400 <= (as_count(message.get("code")) or 0) < 600
        or message.get("message") == _LMI_BATCH_FAILURE
    ):
        return describe(message)
    response = message.get("response")
    if isinstance(response, dict) and response.get("status") in _FAILED_RESPONSES:
        return describe(response.get("error") or f'The response has status "{response["status"]}"')
    for summary in summaries(message):
        if failure := failure_of_reason(summary.get("finish_reason")):
            return failure
    return None


def failure_of_reason(reason: Any) -> str | None:
    """The text of the failure that a `finish_reason` stands for. SGLang's can be an object."""
    name, cause = reason, None
    if isinstance(reason, dict):
        name, cause = reason.get("type"), reason.get("message")
    if name not in _FAILED_REASONS:
        return None
    ending = f'The stream ended with finish_reason "{name}"'
    return f"{ending}: {describe(cause)}" if cause else ending


def reason_in(message: JsonObject) -> str | None:
    """Why the server stopped generating, in its own word."""
    for table in (message, *summaries(message)):
        for reason in map(table.get, _REASON_KEYS):
            reason = reason.get("type") if isinstance(reason, dict) else reason
            if reason and isinstance(reason, str):
                return as_text(reason)
    reason = table_in(message, "incomplete_details").get("reason") or message.get("status")
    return as_text(reason) if isinstance(reason, str) else None


def describe(error: Any) -> str:
    has_message = isinstance(error, dict) and error.get("message")
    return as_text(error["message"] if has_message else error)


def as_text(value: Any) -> str:
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "A value that is nested too deeply to show"
    return text.encode(errors="replace").decode()  # JSON can hold half a character


def reasoning_text(delta: JsonObject) -> Any:
    return delta.get("reasoning_content") or delta.get("reasoning")


def hints_at_reasoning(delta: JsonObject) -> bool:
    """Whether a delta with no text has a field for reasoning that is empty or encrypted."""
    return any(delta.get(key) is not None for key in _REASONING_KEYS)


def refusal_or_tool_text(delta: JsonObject) -> Any:
    if text := delta.get("refusal"):
        return text
    for call in delta.get("tool_calls") or [{"function": delta.get("function_call")}]:
        function = call.get("function") or {}
        if text := function.get("arguments") or function.get("name"):
            return text
    return None


def summaries(message: JsonObject) -> list[JsonObject]:
    return [each for key in _SUMMARY_KEYS if isinstance(each := message.get(key), dict)]


def table_in(message: JsonObject, *keys: str) -> JsonObject:
    """The first of these keys' values that is an object, or else an empty one."""
    for key in keys:
        if isinstance(table := message.get(key), dict):
            return table
    return {}


def as_count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < _MOST_TOKENS else None
