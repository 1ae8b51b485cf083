"""Works out exact reuse distances with numpy, since a loop over the calls would slow the load.

Between a call and its model's previous call lie some others. Each whose own previous call is also
in that span repeats a model. The distance is the number of calls in the span, less the repeats.
"""

import numpy as np

from asyncbench.metrics.histogram import Int64s

FIRST_CALL = -1  # in place of a distance, for a model that was not called before
_BATCH_BITS = 13
_BATCH = 1 << _BATCH_BITS
_WORD_BITS = 6
_WORD = 1 << _WORD_BITS  # the calls that one 64-bit mask can stand for
_COLUMNS = np.arange(_WORD)


class ReuseDistances:
    """Takes the models of a run's calls, in order. Models are numbered from 0 to `models`."""

    def __init__(self, models: int) -> None:
        self._stack = np.empty(0, np.int64)  # the models so far, least recently called first
        self._places = np.full(models, -1)  # of each model in the stack

    def of_next(self, models: Int64s) -> Int64s:
        """The distance of each of these calls, which follow all the earlier ones."""
        batches = (models[at : at + _BATCH] for at in range(0, len(models), _BATCH))
        return np.concatenate([models[:0], *map(self._of_batch, batches)])

    def _of_batch(self, models: Int64s) -> Int64s:
        # The stack stands for all earlier calls, so the batch's places go on from its end.
        places = len(self._stack) + np.arange(len(models))
        by_model, sorted_models = _sorted(models)
        is_repeat = sorted_models[1:] == sorted_models[:-1]
        sorted_previous = self._places[sorted_models]
        sorted_previous[1:] = np.where(is_repeat, places[by_model[:-1]], sorted_previous[1:])
        previous = np.empty_like(sorted_previous)
        previous[by_model] = sorted_previous
        self._move_to_top(models[np.sort(by_model[np.append(~is_repeat, True)])])
        distances = places - previous - 1 - _greater_before(previous)
        return np.where(previous < 0, FIRST_CALL, distances)

    def _move_to_top(self, models: Int64s) -> None:
        self._places[models] = -1
        self._stack = np.concatenate([self._stack[self._places[self._stack] >= 0], models])
        self._places[self._stack] = np.arange(len(self._stack))


def _sorted(values: Int64s) -> tuple[Int64s, Int64s]:
    """A stable order of a batch's values, and the values in it. It is quicker than argsort."""
    keys = np.sort((values << _BATCH_BITS) | np.arange(len(values)))
    return keys & (_BATCH - 1), keys >> _BATCH_BITS


def _greater_before(values: Int64s) -> Int64s:
    """For each value, how many of those before it are greater or equal.

    Places and ranks are each cut into words of 64. An earlier, greater value is in an earlier word
    both ways, or in the same word of places, or else in the same word of ranks.
    """
    count = len(values)
    words = -(-count // _WORD)
    places = np.arange(words * _WORD)
    by_rank = np.concatenate([_sorted(-values)[0], places[count:]])
    ranks = np.empty_like(by_rank)
    ranks[by_rank] = places
    cells = (places >> _WORD_BITS) * (words + 1) + (ranks >> _WORD_BITS)
    grid = np.bincount(cells + words + 2, minlength=(words + 1) ** 2).reshape(words + 1, -1)
    in_earlier_words = grid.cumsum(axis=0).cumsum(axis=1).ravel()[cells]
    in_word_of_places = _smaller_before_in_word(ranks)
    in_word_of_ranks = _smaller_before_in_word(by_rank >> _WORD_BITS)[ranks]
    found: Int64s = in_earlier_words + in_word_of_places + in_word_of_ranks
    return found[:count]


def _smaller_before_in_word(values: Int64s) -> Int64s:
    """For each value, how many of those before it in its own word of 64 are smaller."""
    # Columns count backwards in the key, so that of two equal values the later sorts first.
    keys = (values.reshape(-1, _WORD) << _WORD_BITS) | _COLUMNS[::-1]
    columns = ~np.sort(keys.astype(np.int32), axis=1) & (_WORD - 1)
    bits = np.uint64(1) << columns.astype(np.uint64)
    counts = np.bitwise_count(bits.cumsum(axis=1) & (bits - np.uint64(1)))
    found = np.empty(len(values), np.int64)
    found[(columns + np.arange(0, len(values), _WORD)[:, None]).ravel()] = counts.ravel()
    return found
