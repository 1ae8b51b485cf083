"""Locust with one shared boto3 client, which reads each response."""

import os
import random
from pathlib import Path

from locust import User, constant, constant_throughput, task  # first, since it patches sockets

# isort: split
import boto3
from botocore.config import Config

BODY = Path(os.environ["BENCH_BODY"]).read_bytes()
USERS, RATE = int(os.environ["BENCH_USERS"]), int(os.environ["BENCH_RATE"])
CLIENT = boto3.client(
    "sagemaker-runtime",
    config=Config(max_pool_connections=USERS, retries={"total_max_attempts": 1}),
)


class Caller(User):  # type: ignore[misc]
    wait_time = constant_throughput(RATE / USERS) if RATE else constant(0)

    @task
    def invoke(self) -> None:
        with self.environment.events.request.measure("InvokeEndpoint", "bench") as request:
            reply = CLIENT.invoke_endpoint(
                EndpointName="bench",
                TargetModel=f"bert-v{random.randrange(50)}.tar.gz",
                ContentType="application/octet-stream",
                Body=BODY,
            )
            request["response_length"] = len(reply["Body"].read())
