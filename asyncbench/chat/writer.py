"""Draws the lengths of one request's conversations, and writes their text."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count
from random import Random

from asyncbench.chat.apis import asks_exact_length, write_body
from asyncbench.chat.conversation import ChatCall, Conversation, UserTurn
from asyncbench.chat.text import OPENING_WORDS, Corpus
from asyncbench.core import limits
from asyncbench.core.bodies.chat import (
    BLOCK_TOKENS,
    DEFAULT_INPUT,
    DEFAULT_OUTPUT,
    PromptScale,
    RecordedTurn,
    RowLengths,
    TokenRange,
)
from asyncbench.core.plan import Plan, Share
from asyncbench.schedule.order import BodySequence
from asyncbench.schedule.seeds import Stream, generator

_BYTES_A_TOKEN = 4  # in English; it sets a reply's length from a dataset's answer
_NO_ROW = RowLengths()

_Draw = Callable[[TokenRange], int]


class PromptWriter:
    """One worker's writer for one request. Lengths follow the seed; the text is new in each run."""

    def __init__(self, plan: Plan, share: Share, request: int) -> None:
        kind = plan.requests[request]
        assert kind.chat
        self.chat = chat = kind.chat
        self.scale = PromptScale()
        self._phases, self._stream = plan.metadata.phases, kind.stream
        self._is_exact = asks_exact_length(chat)
        seed = generator(plan.seed, Stream.CHAT, request, share.worker).integers(2**63)
        self._random = Random(int(seed))
        # Every worker must have the same texts for the same numbers.
        common = Random(plan.text_seed + request)
        first_own = common.getrandbits(48)
        self._first_prefix = common.getrandbits(48)
        self._first_block = common.getrandbits(48)
        self._numbers = (first_own + share.unique(number) for number in count())
        if chat.dataset and not chat.sends_dataset:
            self._corpus = Corpus.of(turn.message for each in chat.dataset for turn in each)
        else:
            self._corpus = Corpus.made_up(plan.text_seed)
        self._recorded = _in_order(plan, share, request, chat.dataset)

    def begin(self, row: RowLengths | None, phase: int) -> Conversation:
        """A new conversation. `row` is from a trace, if the request's bodies are its rows."""
        chat, planned = self.chat, self._phases[phase]
        row = row or _NO_ROW
        # A warm-up must not put the trace's own blocks in the server's cache.
        if planned.kind != "replay":
            row = RowLengths(
                None if chat.input_tokens else row.input_tokens,
                None if chat.output_tokens else row.output_tokens,
            )
        prefix = self._first_prefix + self._random.randrange(chat.prefix_count or 1)
        recorded = next(self._recorded) if chat.sends_dataset else ()
        return self._conversation(
            self._draw, prefix, self._random.randint(*chat.turns), row, recorded
        )

    def sample(self, words: int) -> tuple[bytes, int]:
        """A body in the form of the others, which asks for one token, and its count of words."""
        system = self._new_text(OPENING_WORDS) if self.chat.prefix_count else ""
        body = write_body(self.chat, system, [self._new_text(words)], 1, stream=self._stream)
        return body, words + (OPENING_WORDS if system else 0)

    def longest(self) -> ChatCall:
        """The last call of the longest conversation that there can be, with made-up answers."""
        chat = self.chat
        recorded = max(chat.dataset, key=self._size_of) if chat.sends_dataset else ()
        row = chat.longest_row or _NO_ROW
        row = RowLengths(
            row.input_tokens and max(row.input_tokens, _high(chat.input_tokens)), row.output_tokens
        )
        conversation = self._conversation(_high, next(self._numbers), chat.turns[1], row, recorded)
        answers = [self._output_tokens(_high, row, each) for each in recorded]
        call = conversation.next_call()
        while conversation.has_more:
            tokens = answers.pop(0) if answers else self._output_tokens(_high, row, None)
            conversation.add_answer(self._new_text(self.scale.words_in(tokens)))
            call = conversation.next_call()
        return call

    def _conversation(
        self,
        draw: _Draw,
        prefix: int,
        turns: int,
        row: RowLengths,
        recorded: Sequence[RecordedTurn],
    ) -> Conversation:
        chat = self.chat
        system = self._corpus.text(prefix, self._prefix_words).lstrip()
        make = partial(Conversation, chat, system, stream=self._stream, is_exact=self._is_exact)
        if recorded:
            given = (
                UserTurn(each.message, self._output_tokens(draw, row, each))
                for each in recorded[:turns]
            )
            return make(given, input_tokens=0)

        def input_tokens() -> int:
            return row.input_tokens or draw(chat.input_tokens or DEFAULT_INPUT)

        first_length = input_tokens()
        first = self._message(first_length, row.hash_ids)
        later = (self._message(input_tokens(), ()) for _ in range(turns - 1))
        made = (
            UserTurn(text, self._output_tokens(draw, row, None)) for text in chain([first], later)
        )
        return make(made, input_tokens=first_length)

    @property
    def _prefix_words(self) -> int:
        return self.scale.words_in(self.chat.prefix_tokens) if self.chat.prefix_count else 0

    def _message(self, input_tokens: int, hash_ids: Sequence[int]) -> str:
        """What brings a prompt to its length, after the template and any prefix."""
        scale = self.scale
        words = scale.words_in(input_tokens - scale.overhead) - self._prefix_words
        words, parts = max(words, OPENING_WORDS), []
        for block in hash_ids:
            taken = min(words, scale.words_in(BLOCK_TOKENS))
            parts.append(self._corpus.text(self._first_block + block, taken))
            words -= taken
        return "".join([*parts, self._corpus.text(next(self._numbers), words)]).lstrip()

    def _new_text(self, words: int) -> str:
        return self._corpus.text(next(self._numbers), words).lstrip()

    def _output_tokens(self, draw: _Draw, row: RowLengths, recorded: RecordedTurn | None) -> int:
        if row.output_tokens:
            return row.output_tokens
        if recorded and recorded.answer_bytes and not self.chat.output_tokens:
            return min(max(1, round(recorded.answer_bytes / _BYTES_A_TOKEN)), limits.TOKENS)
        return draw(self.chat.output_tokens or DEFAULT_OUTPUT)

    def _size_of(self, recorded: Sequence[RecordedTurn]) -> float:
        """About how many tokens a dataset's conversation comes to."""
        messages = sum(len(turn.message.encode()) for turn in recorded) / _BYTES_A_TOKEN
        return messages + sum(self._output_tokens(_high, _NO_ROW, turn) for turn in recorded)

    def _draw(self, lengths: TokenRange) -> int:
        if not lengths.stddev:
            return self._random.randint(lengths.low, lengths.high)
        drawn = round(self._random.gauss(lengths.mean, lengths.stddev))
        return min(max(drawn, lengths.low), lengths.high)


def _high(lengths: TokenRange | None) -> int:
    return lengths.high if lengths else 0


def _in_order(
    plan: Plan, share: Share, request: int, dataset: Sequence[Sequence[RecordedTurn]]
) -> Iterator[Sequence[RecordedTurn]]:
    """This worker's part of the dataset's conversations, in the request's order."""
    random = generator(plan.seed, Stream.BODIES, share.worker, request)
    sequence = BodySequence(plan, share, request, len(dataset))
    is_random = plan.requests[request].order == "random"
    while True:
        places = random.integers(0, len(dataset), 256) if is_random else sequence.take(256)
        yield from (dataset[place] for place in places.tolist())
