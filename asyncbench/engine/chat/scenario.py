"""The scenario of a `chat` with turns."""

from asyncbench.core.bodies.chat import TURN_TAG
from asyncbench.engine.chat.sender import ChatSender
from asyncbench.engine.scenarios.rounds import Round
from asyncbench.hooks.response import answer_of
from asyncbench.hooks.user import CallOptions, User, actions_of

_AS_PLANNED = (None, None, None, None)


async def converse(sender: ChatSender, user: User) -> None:
    """Feeds each of the model's replies back to it. A failed call ends the conversation."""
    own = actions_of(user)
    assert isinstance(own, Round)
    if not (conversation := sender.begin(own.slot.pick, own.slot.phase)):
        await user.invoke()
        return
    while True:
        body, asked = conversation.next_call()
        options = CallOptions(body, False, None, None, None, None, None, _AS_PLANNED, asked)
        response = await own.invoke(options)
        response.tag(TURN_TAG, conversation.turn)
        if not (response.ok and conversation.has_more):
            return
        conversation.add_answer(answer_of(response))
        await user.think()
