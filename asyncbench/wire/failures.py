"""Classifies error replies, gives advice on them, and masks secrets in their text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote

import orjson

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.request import Outcome

_OUTCOMES_BY_CODE = {
    "ThrottlingException": Outcome.THROTTLED,
    "Throttling": Outcome.THROTTLED,
    "ThrottledException": Outcome.THROTTLED,
    "RequestThrottled": Outcome.THROTTLED,
    "RequestThrottledException": Outcome.THROTTLED,
    "TooManyRequestsException": Outcome.THROTTLED,
    "RequestLimitExceeded": Outcome.THROTTLED,
    "LimitExceededException": Outcome.THROTTLED,
    "BandwidthLimitExceeded": Outcome.THROTTLED,
    "ProvisionedThroughputExceededException": Outcome.THROTTLED,
    "SlowDown": Outcome.THROTTLED,
    "ModelNotReadyException": Outcome.NOT_READY,
    "ModelError": Outcome.MODEL_ERROR,
}
# After these a server may never read the rest of the request, so the connection is of no more use.
BODY_UNREAD = (408, 413, 414, 431)
HEAD_TOO_LONG = Failure(
    Outcome.BAD_RESPONSE, None, "head_size", "The reply's headers went on for over 64 KiB"
)
EXPIRED_CODES = ("ExpiredToken", "ExpiredTokenException")
_CREDENTIAL_CODES = (
    *EXPIRED_CODES,
    "AccessDenied",
    "AccessDeniedException",
    "IncompleteSignature",
    "IncompleteSignatureException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "MissingAuthenticationTokenException",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)
NOT_MULTI_MODEL = "is not a multi-model endpoint"
LONGEST_CODE = 100
_ROUTING_CHARACTERS = 300
_SHORTEST_SECRET = 4  # masking anything shorter would shred the message

CLOCK_ADVICE = (
    "The target refused signatures as too old or too new, so this machine's clock is skewed. "
    "Set it by NTP and run again."
)
PROXY_ADVICE = "Check target.proxy, HTTPS_PROXY and HTTP_PROXY, or exempt the host in NO_PROXY."
_URL_ADVICE = (
    "The target wants other credentials. Give its key or token in request.headers, as in "
    'Authorization = "Bearer ${API_KEY}".'
)
# SageMaker's words for a request that is routed wrongly for the kind of endpoint, and the fix.
_ROUTING_ADVICE = {
    r"^Endpoint .*not found": (
        "Check target.endpoint, and that the region and the account are the right ones."
    ),
    r"Inference Component Name header is required": (
        "This endpoint hosts inference components. Name one with target.inference_component, or "
        'several under [models] with send_as = "inference_component".'
    ),
    r"Inference Component Name header is not allowed": (
        "This endpoint has no inference components. Remove target.inference_component, "
        "models.send_as, and any InferenceComponentName in invoke_args or headers."
    ),
    r"^Inference Component .*not found": (
        "Check target.inference_component, or the names under [models]."
    ),
    NOT_MULTI_MODEL: (
        "Remove [models], and any model in invoke_args or a trace. If the names are inference "
        'components, set models.send_as = "inference_component".'
    ),
    r"missing a target model header": "This is a multi-model endpoint. Add [models].",
    r"^(Target )?Variant .*not found": "Check target.variant against the endpoint's variants.",
    r"Target ?Container ?Hostname": "Check target.container against the model's containers.",
}


def not_http(cause: str) -> Failure:
    return Failure(Outcome.BAD_RESPONSE, None, "not_http", f"Not valid HTTP: {cause}")


@lru_cache(maxsize=16)  # a server in trouble sends the same error again and again
def from_reply(status: int, error_type: str, body: bytes, *, signed: bool) -> Failure:
    """Reads an error as AWS writes it: the code is in a header, or else in the JSON body."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = None
    fields = document if isinstance(document, dict) else {}
    named = (error_type, fields.get("code"), fields.get("Code"), fields.get("__type"))
    code = next((name for name in named if name and isinstance(name, str)), "")
    code = code.partition(":")[0].rpartition("#")[2].strip()[:LONGEST_CODE]
    message = fields.get("message") or fields.get("Message")
    if not isinstance(message, str):
        is_null = "message" in fields or "Message" in fields
        message = "" if is_null else body.decode(errors="replace")
    outcome = _OUTCOMES_BY_CODE.get(code) or _by_status(status, bare=signed and not code)
    failure = Failure(outcome, status, code or None, message)
    original = fields.get("OriginalStatusCode")
    if outcome is Outcome.MODEL_ERROR and type(original) is int and 0 <= original < 1000:
        failure = failure._replace(original_status=original)
    if not signed and status != 407:
        return failure
    advice = refusal_advice(failure, signed=signed) or ""
    return failure._replace(refusal=advice, keys_expired=code in EXPIRED_CODES)


def _by_status(status: int, *, bare: bool) -> Outcome:
    if status == 424 and bare:  # from SageMaker it means nothing else
        return Outcome.MODEL_ERROR
    return Outcome.THROTTLED if status == 429 else Outcome.HTTP_ERROR


def is_clock_skew(message: str) -> bool:
    return "Signature expired" in message or "Signature not yet current" in message


def refusal_advice(failure: Failure, *, signed: bool) -> str | None:
    """What to do, if this reply refuses the credentials, or the way the request is routed."""
    if failure.outcome is not Outcome.HTTP_ERROR:
        return None
    if failure.status == 407:
        return f"The proxy wants another user name or password. {PROXY_ADVICE}"
    if not signed:
        return _URL_ADVICE if failure.status in (401, 403) else None
    if is_clock_skew(failure.message):
        return CLOCK_ADVICE
    if failure.code in EXPIRED_CODES:
        return "The credentials have run out. Log in again."
    if failure.code in _CREDENTIAL_CODES or failure.status in (401, 403):
        return (
            "Check that the credentials are the right ones (target.profile or AWS_PROFILE), "
            "and that they may call sagemaker:InvokeEndpoint."
        )
    if (failure.status or 0) < 500:
        for words, advice in _ROUTING_ADVICE.items():
            if re.search(words, failure.message[:_ROUTING_CHARACTERS], re.IGNORECASE):
                return advice
    return None


def refusal_for(failure: Failure, metadata: PlanMetadata) -> str:
    """A failure's advice, made to fit a run whose models come from a trace."""
    is_about_models = failure.refusal and NOT_MULTI_MODEL in failure.message
    if not (is_about_models and metadata.model_column):
        return failure.refusal
    others = f" {failure.refusal}" if "models" in metadata.spec else ""
    return metadata.model_column_fix + others


def masked(message: str, secrets: Iterable[str]) -> str:
    """Replaces each secret by ***. AWS echoes the session token when it refuses a signature."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            escaped = orjson.dumps(secret).decode()[1:-1]
            for form in (secret, quote(secret, safe=""), escaped, escaped.replace("/", "\\/")):
                message = message.replace(form, "***")
    return message


def redact(message: str, secrets: Iterable[str]) -> str:
    """A message on one line, masked and then shortened, so that no half of a secret is left."""
    message = " ".join(masked(message, secrets).encode(errors="replace").decode().split())
    longest = limits.ERROR_MESSAGE_CHARACTERS
    return message if len(message) <= longest else message[: longest - 3] + "..."
