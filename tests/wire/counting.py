"""Feeds a stream to a TokenCounter."""

from asyncbench.wire.tokens.counter import TokenCounter


def count(reads):
    texts = []
    counter = TokenCounter(texts.append)
    for now, data in enumerate(reads, 1):
        counter.feed(data, now)
    counter.finish()
    return counter, [text.decode() for text in texts]
