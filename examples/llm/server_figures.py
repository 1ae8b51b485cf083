"""Records what llama.cpp says of each reply, to hold beside what asyncbench measured."""

import json

import asyncbench as ab


def record(response: ab.Response) -> None:
    if not response.ok:
        return
    last = json.loads([line for line in response.body.splitlines() if b'"usage"' in line][-1][5:])
    usage, timings = last["usage"], last["timings"]
    response.record("prompt_tokens", usage["prompt_tokens"])
    response.record("cached_tokens", usage["prompt_tokens_details"]["cached_tokens"])
    response.record("completion_tokens", usage["completion_tokens"])
    response.record("per_token_ms", timings["predicted_ms"] / (timings["predicted_n"] - 1))
