"""A scripted language model with a tokenizer of its own, and a log of what it was asked."""

import json
import math
from dataclasses import dataclass

from tests.support.endings import DONE, finishing
from tests.support.streams import chat, event, tgi
from tests.support.virtual_streams import run_streams

TEMPLATE_TOKENS = 9  # for each message
CALIBRATION_CALLS = 10  # as for any server whose words are not one token each


def tokens_in(text):
    """Not one for each word, which is what a client that learnt nothing would take."""
    return math.ceil(1.5 * len(text.split()))


@dataclass
class Asked:
    body: dict
    input_tokens: int
    output_tokens: int

    @property
    def texts(self):
        if "messages" in self.body:
            return [message["content"] for message in self.body["messages"]]
        return [self.body.get("prompt") or self.body["inputs"]]


class Model:
    """`change(usage)` may alter what it generates and reports, or give None for no usage."""

    def __init__(self, change=lambda usage: usage, context=math.inf):
        self.log, self._change, self._context = [], change, context

    def read(self, data):
        body = json.loads(data)
        asked = Asked(body, 0, body.get("max_tokens") or body["parameters"]["max_new_tokens"])
        asked.input_tokens = sum(TEMPLATE_TOKENS + tokens_in(text) for text in asked.texts)
        self.log.append(asked)
        return asked

    def events(self, asked):
        usage = {"prompt_tokens": asked.input_tokens, "completion_tokens": asked.output_tokens}
        usage = self._change(usage)
        count = usage["completion_tokens"] if usage else asked.output_tokens
        texts = [f" r{len(self.log)}"] * count
        if "inputs" in asked.body:
            details = {"generated_tokens": count, "input_length": asked.input_tokens}
            ending = {"generated_text": "", "details": details | {"finish_reason": "length"}}
            return [*(event(tgi(text)) for text in texts[1:]), event(tgi(texts[0]) | ending)]
        ending = event(finishing("length" if count == asked.output_tokens else "stop"))
        ending += event({"choices": [], "usage": usage}) + DONE
        return [*(event(chat(text)) for text in texts), ending]

    def __call__(self, sent):
        asked = self.read(sent.body)
        if asked.input_tokens > self._context:
            return 400, b"The prompt is over the limit"
        return [(2, each) for each in self.events(asked)]


def run_chat(chat, stage=None, model=None, *, workers=1, **tables):
    """The trial, and what the model was asked after the calibration."""
    model = model or Model()
    data = {"request": {"chat": chat}, "stage": stage or {"rate": 50, "requests": 40}, **tables}
    trial = run_streams(data, model, workers=workers)
    return trial, model.log[trial.result.warmup.requests :]
