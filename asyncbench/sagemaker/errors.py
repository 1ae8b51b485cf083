"""The policy for AWS's errors: which are retried, which are waited out, and the fix for the rest.

An error that is not named here is never retried.
"""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from asyncbench.core.errors import StartError
from asyncbench.sagemaker import polling
from asyncbench.transports.aws.access import error_text
from asyncbench.transports.aws.failures import CHECK_NETWORK, CHECK_TRUST, LOG_IN
from asyncbench.wire.failures import CLOCK_ADVICE, EXPIRED_CODES, is_clock_skew

RUNTIME = "sagemaker-runtime"
LOOK_UPS = ("pricing", "service-quotas", "sts")  # given little time, since each has a fallback

# Waited out. AWS did nothing, and will do it once there is room.
_THROTTLES = (
    "Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled",
    "RequestLimitExceeded", "TooManyRequestsException", "SlowDown", "ModelNotReadyException",
)  # fmt: skip
# Retried. AWS may or may not have done it.
_PASSING_STATUSES = (500, 502, 503, 504)
_NO_ANSWER = (
    "EndpointConnectionError", "ProxyConnectionError", "ConnectionClosedError",
    "ConnectTimeoutError", "ReadTimeoutError", "AioReadTimeoutError", "TimeoutError",
    "ResponseStreamingError", "IncompleteReadError", "ClientPayloadError", "ConnectionResetError",
)  # fmt: skip
# Retried. AWS did nothing, since another write was under way, or this one came too slowly.
_PASSING_REFUSALS = ("ConditionalRequestConflict", "OperationAborted", "RequestTimeout")

_BAD_CREDENTIALS = (
    *EXPIRED_CODES, "TokenRefreshRequired", "InvalidToken", "InvalidAccessKeyId",
    "InvalidClientTokenId", "UnrecognizedClientException", "InvalidSignatureException",
    "SignatureDoesNotMatch",
)  # fmt: skip
_DENIED = ("AccessDenied", "AccessDeniedException", "403")
_NEVER_SENT = ("ParamValidationError", "SSLError", "ProxyConnectionError", "ConnectTimeoutError")
_MISSING = ("NoSuchKey", "NoSuchBucket", "ResourceNotFound", "NoSuchResourceException")

_IAM_PREFIXES = {RUNTIME: "sagemaker", "service-quotas": "servicequotas"}
# The calls that need more than, or something other than, the IAM action of the same name.
_IAM_NEEDS = {
    "HeadObject": "s3:GetObject, and s3:ListBucket to tell that an object is missing",
    "ListObjectsV2": "s3:ListBucket",
    "GetObject": "s3:GetObject, and kms:Decrypt if a KMS key encrypts the object",
    "PutObject": "s3:PutObject, and kms:GenerateDataKey if a KMS key encrypts the object",
    "CopyObject": "s3:GetObject for the archive, s3:PutObject and s3:PutObjectTagging for the "
    "copies, and kms:Decrypt and kms:GenerateDataKey if a KMS key encrypts them",
    "DeleteObject": "s3:DeleteObject, and s3:DeleteObjectVersion if the bucket keeps versions",
    "CreateModel": "sagemaker:CreateModel, sagemaker:AddTags and iam:PassRole",
    "CreateEndpointConfig": "sagemaker:CreateEndpointConfig and sagemaker:AddTags",
    "CreateEndpoint": "sagemaker:CreateEndpoint and sagemaker:AddTags",
    "CreateProcessingJob": "sagemaker:CreateProcessingJob, sagemaker:AddTags and iam:PassRole",
}


class AwsError(StartError):
    """A call to AWS that failed. `status` is the HTTP status, or None if no answer came.

    `in_doubt` says that this attempt, or an earlier one, may have taken effect even so.
    """

    def __init__(
        self, service: str, operation: str, code: str, text: str = "", status: int | None = None
    ) -> None:
        super().__init__(service, operation, code)  # not `text`, which may hold a secret
        self.service, self.operation, self.code = service, operation, code
        self.text, self.status = text, status
        is_refusal = status is not None and 300 <= status < 500
        self.in_doubt = not (is_refusal or self.is_throttle or code in _NEVER_SENT)

    def __str__(self) -> str:
        return f"{self.operation} failed ({self.code}): {self.text.rstrip('.')}. {self.fix}".strip()

    @property
    def fix(self) -> str:
        if is_clock_skew(self.text) or self.code == "RequestTimeTooSkewed":
            return CLOCK_ADVICE
        if self.is_bad_credentials:
            return LOG_IN
        if self.is_denied:
            action = f"{_IAM_PREFIXES.get(self.service, self.service)}:{self.operation}"
            return f"In the IAM policy, allow {_IAM_NEEDS.get(self.operation, action)}."
        if self.is_over_quota:
            return "Ask for more in Service Quotas, or delete what is not in use."
        if self.code == "SSLError":
            return CHECK_TRUST
        if self.code in _NO_ANSWER or (self.code == "404" and not self.is_missing):
            return CHECK_NETWORK
        return "Try again later." if self.is_transient else ""

    @property
    def is_throttle(self) -> bool:
        is_slow_down = (self.service, self.code) == ("s3", "503")  # HEAD's answer has no code
        return self.code in _THROTTLES or self.status == 429 or is_slow_down

    @property
    def is_transient(self) -> bool:
        """Whether the same call could succeed later."""
        is_outage = self.status in _PASSING_STATUSES or self.code in _NO_ANSWER
        return is_outage or self.is_throttle or self.code in _PASSING_REFUSALS

    @property
    def is_bad_credentials(self) -> bool:
        return self.code in _BAD_CREDENTIALS

    @property
    def is_denied(self) -> bool:
        return self.code in _DENIED

    @property
    def is_over_quota(self) -> bool:
        return self.code == "ResourceLimitExceeded"

    @property
    def is_invalid(self) -> bool:
        """Whether AWS refused what was asked for, as opposed to who asked, or when."""
        return self.code in ("ValidationException", "ValidationError")

    @property
    def is_missing(self) -> bool:
        if self.code == "404":  # only HEAD's answer has no code; any other is not from AWS
            return self.operation == "HeadObject"
        return self.code in _MISSING or (self.is_invalid and "could not find" in self.text.lower())

    @property
    def is_duplicate(self) -> bool:
        return self.code == "ResourceInUse" or (self.is_invalid and "already exist" in self.text)


class Backoff:
    """The pauses between the attempts at one call."""

    def __init__(self, service: str) -> None:
        # A retried invocation would falsify the time that a model took to load.
        self._attempts_left = 1 if service in (RUNTIME, *LOOK_UPS) else polling.ATTEMPTS
        self._wait_s = polling.LOOK_UP_S if service in LOOK_UPS else polling.THROTTLE_S
        self._began = time.monotonic()
        self._pause_s = polling.FIRST_POLL_S

    @property
    def waited_s(self) -> float:
        return time.monotonic() - self._began

    def pause_after(self, error: AwsError) -> float | None:
        """How long to wait before the next attempt, or None if there is to be none."""
        if error.is_throttle:
            may_retry = self.waited_s < self._wait_s
        else:
            self._attempts_left -= 1
            may_retry = error.is_transient and self._attempts_left > 0
        self._pause_s = min(self._pause_s * 1.5, polling.LONGEST_POLL_S)
        # At random, so that calls which were throttled together do not return together.
        return self._pause_s * random.uniform(0.5, 1.5) if may_retry else None


@contextmanager
def as_aws_error(service: str, operation: str) -> Iterator[None]:
    """Raises AwsError in place of whatever goes wrong in a call."""
    from aiohttp import ClientConnectorError
    from botocore.exceptions import ClientError

    name = operation.title().replace("_", "")
    try:
        yield
    except ClientError as error:
        details = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        text = " ".join(str(details.get("Message") or "").split())[:1024]
        if not text or text.startswith("<"):  # such as a proxy's error page
            text = "no reason was given"
        raise AwsError(service, name, details.get("Code") or str(status), text, status) from error
    except Exception as error:
        text = " ".join(error_text(error).split())[:1024] if str(error) else "no answer came"
        failure = AwsError(service, name, type(error).__name__, text)
        # botocore has one error for a connection that was never made, and for one that broke.
        if isinstance(getattr(error, "kwargs", {}).get("error"), ClientConnectorError):
            failure.in_doubt = False
        raise failure from error
