import pytest

from asyncbench.simulator.capacity.scaler import Scaler
from asyncbench.simulator.language import model as timing
from asyncbench.simulator.language.cache import PrefixCache
from asyncbench.simulator.language.model import LanguageModel
from asyncbench.simulator.language.prompt import prompt_in
from asyncbench.simulator.settings import Settings


def tokens(letter, count):
    return [f"{letter}{number}" for number in range(count)]


def prompt(words):
    return prompt_in({"prompt": " ".join(words), "max_tokens": 3, "ignore_eos": True})


def test_the_cache_holds_whole_blocks_of_a_prompts_start_for_one_model():
    cache, start = PrefixCache(1000), tokens("a", 40)
    assert cache.use(start + tokens("b", 40), "m") == 0
    assert cache.use(start + tokens("c", 40), "m") == 32
    assert cache.use(["new", *start], "m") == 0
    assert cache.use(start, "other") == 0


def test_a_full_cache_forgets_the_ends_of_the_oldest_prompts():
    cache = PrefixCache(96)
    cache.use(tokens("a", 65), None)
    cache.use(tokens("b", 65), None)
    assert cache.use(tokens("a", 65), None) == 32


@pytest.fixture
def times_of(monkeypatch):
    """When each token of a prompt is due, on a clock that stands at 0."""
    due = []

    async def note(deadline):
        due.append(deadline)

    async def times(model, words):
        due.clear()
        async with model.serving(prompt(words), None) as completion:
            return [due[-1] async for _ in model.tokens(completion)]

    monkeypatch.setattr(timing, "sleep_until", note)
    monkeypatch.setattr(timing, "perf_counter", lambda: 0)
    return times


def model_with(**keys):
    settings = Settings(latency=(1, 1), token_time=0.1, prompt_token_time=0.01, **keys)
    return LanguageModel(settings, Scaler(settings))


async def test_the_first_token_waits_for_what_the_cache_does_not_hold(times_of):
    model = model_with()
    assert await times_of(model, tokens("a", 100)) == pytest.approx([2, 2.1, 2.2])
    assert (await times_of(model, tokens("b", 300)))[0] == pytest.approx(4)
    assert (await times_of(model, tokens("a", 300)))[0] == pytest.approx(4 - 0.96)


async def test_tokens_slow_as_streams_share_the_model(times_of):
    model = model_with(slowdown=0.5)
    async with model.serving(prompt("x"), None), model.serving(prompt("y"), None):
        assert await times_of(model, tokens("a", 100)) == pytest.approx([2, 2.2, 2.4])


def test_a_prompt_and_its_reply_must_fit_the_context():
    model = model_with(context=10)
    assert model.excess(prompt(tokens("a", 7))) is None
    assert "needs 11" in model.excess(prompt(tokens("a", 8)))
