"""The scenario of sticky-session.toml. The bodies are those that an LMI container takes."""

import asyncbench as ab


async def conversation(user: ab.User) -> None:
    opened = await user.invoke(
        json={"requestType": "NEW_SESSION"}, session_id="NEW_SESSION", name="open"
    )
    if not (session_id := opened.new_session_id):
        opened.fail("no session was opened")
        return
    try:
        for turn in range(1, 4):
            await user.think()
            question = {"inputs": f"Question {turn} from user {user.id}"}
            answer = await user.invoke(json=question, session_id=session_id, name="turn")
            answer.tag("turn", turn)
            if not answer.ok:
                return
    finally:  # also when the run is stopped
        await user.invoke(json={"requestType": "CLOSE"}, session_id=session_id, name="close")
