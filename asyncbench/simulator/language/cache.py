"""The simulated model's prefix cache."""

from collections import OrderedDict

_BLOCK_TOKENS = 16


class PrefixCache:
    """Holds the blocks used most recently. A block is known by all the tokens up to its end."""

    def __init__(self, tokens: int) -> None:
        self._size = tokens // _BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def use(self, tokens: list[str], model: str | None) -> int:
        """Adds a prompt, and returns how many of its tokens were held. The last never is."""
        chain, held = [hash(model)], 0
        for end in range(_BLOCK_TOKENS, len(tokens), _BLOCK_TOKENS):
            chain.append(hash((chain[-1], *tokens[end - _BLOCK_TOKENS : end])))
            if chain[-1] in self._blocks:
                held = end
        # From the end, so that a prompt's start outlasts the blocks that depend on it.
        for block in reversed(chain[1:]):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._size:
            self._blocks.popitem(last=False)
        return held
