"""Reads the conversations of a ShareGPT file."""

from typing import Any

from asyncbench.core import limits
from asyncbench.core.bodies.chat import RecordedTurn
from asyncbench.core.errors import Note
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.tables.read import read_table
from asyncbench.planning.tables.table import DataFile, TableFormat
from asyncbench.spec.problems import printable, show

_FORMAT = TableFormat(
    {"conversations": ("conversations", "conversation", "messages")},
    limits.BODIES,
    "conversations",
    has_bodies=True,
)
_PEOPLE = ("human", "user")
_MODELS = ("gpt", "assistant", "chatgpt", "bing", "bard", "model")
_OTHERS = ("system", "developer", "tool", "function", "function_call", "observation")
_SHAPE = 'write each like {"conversations": [{"from": "human", "value": "Hello"}]}'


def read_sharegpt(
    key: str, path: str, most_turns: int, inputs: PlanInputs
) -> tuple[tuple[RecordedTurn, ...], ...]:
    """The first turns of each conversation in which a person says something."""
    table = read_table(key, path, _FORMAT, inputs)
    if "conversations" not in table.columns:
        raise table.refusal('is not a ShareGPT file: it has no "conversations"', _SHAPE)
    found = [_turns(table, row, most_turns) for row in range(len(table.lines))]
    silent = [place for place, turns in enumerate(found, 1) if not turns]
    if len(silent) == len(found):
        raise table.refusal("has no message from a human", _SHAPE)
    if silent:
        message = (
            f"{len(silent):,} of the {len(found):,} conversations in {printable(path)} have no "
            f"message from a human, so there is nothing to send. The first is number {silent[0]:,}."
        )
        inputs.warnings.append(Note("empty_conversations", message))
    return tuple(filter(None, found))


def _turns(table: DataFile, row: int, most: int) -> tuple[RecordedTurn, ...]:
    messages, turns = table.columns["conversations"][row], list[RecordedTurn]()
    if not isinstance(messages, list):
        raise table.refusal(f"has no list of messages in conversation {row + 1:,}", _SHAPE)
    for message in messages:
        speaker, text = _speaker_and_text(table, row, message)
        if speaker in _PEOPLE and text.strip():
            if len(turns) == most:
                break
            turns.append(RecordedTurn(text, 0))
        elif speaker in _MODELS and turns and not turns[-1].answer_bytes:
            turns[-1] = RecordedTurn(turns[-1].message, len(text.encode()))
    return tuple(turns)


def _speaker_and_text(table: DataFile, row: int, message: Any) -> tuple[str, str]:
    fields = message if isinstance(message, dict) else {}
    speaker = fields.get("from", fields.get("role"))
    text = fields.get("value", fields.get("content"))
    where = f"in conversation {row + 1:,}"
    if not isinstance(speaker, str):
        raise table.refusal(f'has a message with no "from" {where}', _SHAPE)
    if (known := speaker.strip().lower()) not in (*_PEOPLE, *_MODELS, *_OTHERS):
        raise table.refusal(f"has a message from {show(speaker)} {where}", 'write "human" or "gpt"')
    if known in _PEOPLE and not isinstance(text, str):
        raise table.refusal(f'has a message whose "value" is not text {where}', _SHAPE)
    return known, text if isinstance(text, str) else ""
