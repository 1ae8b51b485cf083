import functools

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from asyncbench.simulator.process import SimulatorProcess

_session = functools.cache(boto3.Session)


def boto_client(url, keys=SimulatorProcess.keys, token=None, region="us-east-1"):
    return _session().client(
        "sagemaker-runtime",
        endpoint_url=url,
        region_name=region,
        aws_access_key_id=keys[0],
        aws_secret_access_key=keys[1],
        aws_session_token=token,
        config=Config(retries={"total_max_attempts": 1}),
    )


def invoke(client, **arguments):
    """The status, the error code (None for success) and the parsed response of one call."""
    try:
        response = client.invoke_endpoint(**{"EndpointName": "demo", "Body": b"{}"} | arguments)
        response["Body"] = response["Body"].read()
    except ClientError as error:
        response = error.response
    code = response.get("Error", {}).get("Code")
    return response["ResponseMetadata"]["HTTPStatusCode"], code, response
