"""What a [request.chat] asks for, from which each worker writes its own prompts."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

ChatApi = Literal["chat", "completions", "tgi"]
BLOCK_TOKENS = 512  # that each of a Mooncake trace's `hash_ids` stands for
TURN_TAG = "turn"


class TokenRange(NamedTuple):
    """How a count is drawn: evenly from `low` to `high`, or with `stddev`, normally within them."""

    low: int
    high: int
    mean: float
    stddev: float = 0.0

    @classmethod
    def exactly(cls, count: int) -> "TokenRange":
        return cls(count, count, count)


DEFAULT_INPUT, DEFAULT_OUTPUT = TokenRange.exactly(512), TokenRange.exactly(128)


class PromptScale(NamedTuple):
    """How a server counts a prompt: the tokens of its template, and those of each word."""

    overhead: float = 0.0
    per_word: float = 1.0

    def words_in(self, tokens: float) -> int:
        return max(1, round(tokens / self.per_word))


class RowLengths(NamedTuple):
    """What a row of a trace says of its prompt. None leaves a length to the spec."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    hash_ids: tuple[int, ...] = ()

    @property
    def total(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class AskedLengths(NamedTuple):
    """The tokens that one body is meant to come to. 0 is no particular number."""

    input_tokens: int
    output_tokens: int
    source: int  # equal for two bodies with the same prompt


class RecordedTurn(NamedTuple):
    """A person's message in a dataset, and the size in bytes of the answer that it got."""

    message: str
    answer_bytes: int


@dataclass(frozen=True)
class PlannedChat:
    """One request's `chat`, with its dataset read. A length is None where the spec has none."""

    api: ChatApi = "chat"
    model: str | None = None
    input_tokens: TokenRange | None = None
    output_tokens: TokenRange | None = None
    prefix_tokens: int = 0
    prefix_count: int = 0
    turns: tuple[int, int] = (1, 1)
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    dataset: tuple[tuple[RecordedTurn, ...], ...] = field(default=(), repr=False)
    longest_row: RowLengths | None = None  # of the traces that set its lengths
    longest_row_place: str = ""

    @property
    def has_turns(self) -> bool:
        return self.turns[1] > 1

    @property
    def sends_dataset(self) -> bool:
        """Whether its messages go as they are, and are not text to cut to a length."""
        has_length = self.input_tokens or (self.longest_row and self.longest_row.input_tokens)
        return bool(self.dataset) and not has_length
