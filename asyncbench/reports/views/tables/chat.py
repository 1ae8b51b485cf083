"""What `check` says of a [request.chat]."""

from collections.abc import Iterator

from asyncbench.chat.apis import usual_path
from asyncbench.core.bodies.chat import DEFAULT_INPUT, DEFAULT_OUTPUT, RowLengths, TokenRange
from asyncbench.core.plan import RequestKind
from asyncbench.reports.figures import between, counted


def chat_facts(kind: RequestKind) -> Iterator[str]:
    chat = kind.chat
    assert chat
    row = chat.longest_row or RowLengths()
    # Any other path may hold a secret.
    is_usual = kind.path == usual_path(chat, stream=kind.stream)
    yield f"the {chat.api} API" + (f" at {kind.path}" if is_usual else "")
    if chat.sends_dataset:
        yield f"{counted(len(chat.dataset), 'conversation')} of the dataset"
    else:
        length = "the trace's" if row.input_tokens else _range(chat.input_tokens or DEFAULT_INPUT)
        yield f"{length} tokens in" + (" from the dataset's text" if chat.dataset else "")
    length = _range(chat.output_tokens or DEFAULT_OUTPUT)
    if row.output_tokens:
        length = "the trace's"
    elif chat.sends_dataset and not chat.output_tokens:
        length = "about its answers'"
    yield f"{length} tokens out"
    if chat.prefix_count:
        prefixes = "1 prefix" if chat.prefix_count == 1 else f"{chat.prefix_count:,} prefixes"
        yield f"{prefixes} of {chat.prefix_tokens:,}"
    if chat.has_turns:
        yield f"{between(*chat.turns)} turns"


def _range(counts: TokenRange) -> str:
    if counts.stddev:
        return f"{counts.mean:,g} +/- {counts.stddev:,g}"
    return between(counts.low, counts.high)
