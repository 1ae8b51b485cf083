"""Gives each `chat` request its prompt as it is sent."""

from collections.abc import Mapping

from asyncbench.chat.conversation import Conversation
from asyncbench.chat.writer import PromptWriter
from asyncbench.core.bodies.chat import PromptScale
from asyncbench.core.call import Call, Transport
from asyncbench.core.plan import Plan, Share


class ChatSender:
    """Wraps a transport. It holds one worker's writers, by request."""

    def __init__(self, plan: Plan, share: Share, inner: Transport) -> None:
        self.writers = {
            request: PromptWriter(plan, share, request)
            for request, kind in enumerate(plan.requests)
            if kind.chat
        }
        self._plan, self._send = plan, inner.send
        self.open, self.abort, self.close = inner.open, inner.abort, inner.close
        self.secrets, self.keys_expired = inner.secrets, inner.keys_expired
        self.together = inner.together

    def use_scales(self, scales: Mapping[int, PromptScale]) -> None:
        for request, scale in scales.items():
            self.writers[request].scale = scale

    def begin(self, pick: int, phase: int) -> Conversation | None:
        """A new conversation, or None if the pick is of a request with other bodies."""
        writer = self.writers.get(self._plan.body_requests.item(pick // self._plan.pick_stride))
        return writer.begin(self._plan.resolve(pick)[1].lengths, phase) if writer else None

    def send(self, call: Call) -> None:
        has_body = call.details is not None and call.details.body is not None
        if not has_body and (conversation := self.begin(call.pick, call.phase)):
            details = call.extend()
            details.body, details.asked = conversation.next_call()
        self._send(call)
