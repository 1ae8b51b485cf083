"""Four dependent calls as a scenario. `conversation_locust.py` makes the same ones."""

import asyncbench as ab


async def conversation(user: ab.User, *, thinks: bool = False) -> None:
    opening = {"requestType": "NEW_SESSION"}
    answer = await user.invoke(json=opening, session_id="NEW_SESSION", name="open")
    session_id = answer.new_session_id
    for turn in range(3):
        if thinks:
            await user.think()
        body = {"user": user.id, "turn": turn, "last": answer.json()["predictions"][0]}
        answer = await user.invoke(json=body, session_id=session_id, name="turn")


async def with_thinking(user: ab.User) -> None:
    await conversation(user, thinks=True)


def check_and_tag(response: ab.Response) -> None:
    if response.ok:
        response.record("score", response.json()["predictions"][0])
        response.tag("type", response.headers["content-type"])
