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


def model_error(endpoint: str, region: str) -> Fault:
    log_group = f"/aws/sagemaker/Endpoints/{endpoint}"
    body = {
        "ErrorCode": "INTERNAL_FAILURE_FROM_MODEL",
        "LogStreamArn": f"arn:aws:logs:{region}:000000000000:log-group:{log_group}",
        "Message": f'Received server error (500) from primary with message "{_MODEL_FAILURE}".',
        "OriginalMessage": _MODEL_FAILURE,
        "OriginalStatusCode": 500,
    }
    return Fault(424, "ModelError", body)
