"""The failures of the SageMaker runtime, with AWS's statuses, codes and wording."""

from typing import Any

_MODEL_FAILURE = "simulated failure"


class Fault(Exception):
    """Ends a request with an error response."""

    def __init__(self, status: int, code: str, body: dict[str, Any]) -> None:
        self.status = status
        self.code = code
        self.body = body


def refused(code: str, message: str) -> Fault:
    return Fault(403, code, {"message": message})


def invalid(message: str, status: int = 400) -> Fault:
    return Fault(status, "ValidationError", {"message": message})


def unknown_operation() -> Fault:
    return Fault(404, "UnknownOperationException", {"message": None})


def throttled() -> Fault:
    return Fault(400, "ThrottlingException", {"message": None})


def not_ready(model: str) -> Fault:
    message = f"Model {model} is not ready for inference yet. Please try again later."
    return Fault(429, "ModelNotReadyException", {"Message": message})


def not_multi_model(endpoint: str) -> Fault:
    return invalid(
        f"Endpoint {endpoint} is not a multi-model endpoint and does not support target model "
        "header."
    )


def no_target_model(endpoint: str) -> Fault:
    return invalid(f"Request to endpoint {endpoint} is missing a target model header.")


def model_error(
    endpoint: str, region: str, status: int = 500, message: str = _MODEL_FAILURE
) -> Fault:
    """`status` is the container's own, or 0 if it gave none."""
    side = "client" if 400 <= status < 500 else "server"
    log_group = f"/aws/sagemaker/Endpoints/{endpoint}"
    body = {
        "ErrorCode": "CLIENT_ERROR_FROM_MODEL"
        if side == "client"
        else "INTERNAL_FAILURE_FROM_MODEL",
        "LogStreamArn": f"arn:aws:logs:{region}:000000000000:log-group:{log_group}",
        "Message": f'Received {side} error ({status}) from primary with message "{message}".',
        "OriginalMessage": message,
        "OriginalStatusCode": status,
    }
    return Fault(424, "ModelError", body)
