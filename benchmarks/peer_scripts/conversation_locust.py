"""The calls of `conversation.py`, from Locust with one shared boto3 client."""

import json
import os
import random
from typing import Any

from locust import User, constant, task  # first, since it patches sockets

# isort: split
import boto3
from botocore.config import Config

USERS = int(os.environ["BENCH_USERS"])
CLIENT = boto3.client(
    "sagemaker-runtime",
    config=Config(max_pool_connections=USERS, retries={"total_max_attempts": 1}),
)


class Caller(User):  # type: ignore[misc]
    wait_time = constant(0)

    @task
    def conversation(self) -> None:
        model = f"bert-v{random.randrange(50)}.tar.gz"
        reply, answer = self.invoke("open", model, "NEW_SESSION", {"requestType": "NEW_SESSION"})
        session_id = reply["NewSessionId"].partition(";")[0]
        for turn in range(3):
            body = {"user": id(self), "turn": turn, "last": answer["predictions"][0]}
            _, answer = self.invoke("turn", model, session_id, body)

    def invoke(self, name: str, model: str, session_id: str, body: object) -> tuple[Any, Any]:
        with self.environment.events.request.measure("InvokeEndpoint", name):
            reply = CLIENT.invoke_endpoint(
                EndpointName="bench",
                TargetModel=model,
                SessionId=session_id,
                ContentType="application/json",
                Body=json.dumps(body),
            )
            return reply, json.load(reply["Body"])
