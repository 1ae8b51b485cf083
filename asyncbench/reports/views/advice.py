"""The likely cause of an error, and what to do about it."""

import re
from collections.abc import Mapping
from typing import Any

from asyncbench.core.call import Failure
from asyncbench.core.drops import OWN_DROPS
from asyncbench.core.request import Outcome
from asyncbench.results.model import ErrorDetail, FailedRequest
from asyncbench.wire.failures import NOT_MULTI_MODEL, refusal_advice

_BY_PHRASE = {
    "is not a multi-model endpoint": "This endpoint hosts one model. Remove [models].",
    "has no capacity to process": (
        "The inference component has no copy running. Scale it up and wait for it."
    ),
    "failed to download model data": (
        "No archive has that name under the endpoint's S3 prefix. Check the names in [models]."
    ),
    "invocation timed out": (
        "The container did not answer within SageMaker's limit. Lower the load, or send less work "
        "in each request."
    ),
    "insufficient memory": "The model ran out of memory. Use a larger size, or fewer models.",
    "could not connect to http": "Nothing listens at simulator.container. Start the container.",
    'with message "could not load ': (
        "The container could not load the model. Check simulator.model_dir, the names in "
        "[models], and the container's log."
    ),
    "server error (0)": (
        "The container dropped the connection, and may have crashed. Read its CloudWatch log."
    ),
    "received client error": (
        "The container refused the request. Check the body and content_type with "
        "`asyncbench check --probe`."
    ),
}
_BY_STATUS = {
    404: "Nothing is served at that path. Check the URL and the model names.",
    405: "That path does not take this method. Set request.method.",
    413: "The body is larger than the target accepts. Send a smaller one.",
}
_BY_STATUS_CLASS = {
    3: "The target redirects, and redirects are not followed. Use the final URL.",
    4: (
        "The target refused the request. Check the body and content_type with "
        "`asyncbench check --probe`."
    ),
    5: "The server, or a gateway in front of it, failed. Read its log, and try a lower load.",
}
_BY_OUTCOME = {
    "throttled": "The target is at its capacity or its quota. Lower the load, or add instances.",
    "not_ready": (
        "The model was still loading. Load each one first with warmup.each_model, or use "
        "instances that hold more models."
    ),
    "model_error": "The model's container failed. Its log says why.",
    "http_error": "That status was unexpected. Look at the reply with `asyncbench check --probe`.",
    "timeout": (
        "The target is overloaded or stuck. Lower the load, or raise load.timeout if replies take "
        "this long."
    ),
    "connection_error": (
        "The connection could not be made, or was cut. Check that the target stayed up, and the "
        "connection limits of anything in between."
    ),
    "bad_response": (
        "The reply was damaged, or was not what was wanted. Look at one with "
        "`asyncbench check --probe`."
    ),
    "exception": "Your own code raised this, or your send function gave it in a Reply.",
    "dropped": (
        "The generator could not send these; the target never saw them. Raise load.processes, or "
        "lower the load."
    ),
}
# Of a bad_response.
_BY_CODE = {
    "expect": (
        "The reply did not meet expect.status or expect.contains. If it is a right one, change "
        "those."
    ),
    "expect.matches": (
        "The pattern is nowhere in the reply. If the reply is a right one, change expect.matches."
    ),
    "expect.json": (
        "expect.json needs a reply in JSON. Ask for one with the Accept header, or use "
        "expect.matches."
    ),
    "expect.captured": (
        "If the differences are only rounding, raise expect.tolerance; if the format differs, set "
        "request.accept. With report.samples, samples.jsonl names every row."
    ),
    "encoding": (
        "The reply could not be decompressed. Ask for gzip or deflate, or leave out the "
        "Accept-Encoding header."
    ),
    "reply_size": (
        "A reply is held whole for expect.json, expect.matches and hooks. Ask for a smaller one, "
        "or check it with expect.contains alone."
    ),
}
_ABOUT_MODELS = (NOT_MULTI_MODEL, "failed to download model data")
_TRACED_MODELS = (
    "The trace's model column is sent as TargetModel. If those are not this endpoint's models, "
    "set columns = { model = false } under [[stage]]."
)
_WRONG_VALUE = (
    "The reply has another value at that path. If it is a right one, change the path or the "
    "wanted value in expect.json."
)
_CODE_OF_FAIL = re.compile(r".+:[0-9]+")  # the file and line that called response.fail
_RAISED = (
    "Your own scenario, on_response, send or body function raised this. The HTML report has the "
    "first traceback."
)
_STUCK = (
    "The scenario waited for something other than its user, such as a lock or a queue. Pause with "
    "user.think, or raise load.timeout."
)
_EMPTY_STREAM = (
    "The server accepted the request and generated nothing. Read its log, and look at a reply with "
    "`asyncbench check --probe`."
)
_FULL = (
    "Never sent: load.max_in_flight requests, or scenarios, were already under way. Lower the "
    "rate, or add capacity."
)


def advice_for(error: ErrorDetail, spec: Mapping[str, Any] | None = None) -> str:
    """`spec` is the run's, as it was saved."""
    if error.outcome not in _BY_OUTCOME:
        return ""
    if error.code == "max_in_flight":
        return _FULL
    if error.outcome == "dropped" and error.code in OWN_DROPS:
        return f"Never sent, because the generator {OWN_DROPS[error.code]}"
    if error.code == "empty_stream":
        return _EMPTY_STREAM
    if error.outcome == "exception" and error.code == "stuck":
        return _STUCK
    # Their messages quote the reply or the user, so the phrases below could match by chance.
    if error.outcome == "bad_response" and (checked := _check_advice(error.code or "")):
        return checked
    is_url = bool(spec and (spec.get("target") or {}).get("url"))
    signed = not is_url and (error.code is not None or error.status != 401)  # AWS names a code
    failure = Failure(Outcome(error.outcome), error.status, error.code, error.message)
    message = error.message.lower()
    if any(phrase in message for phrase in _ABOUT_MODELS) and _has_models_only_in_traces(spec):
        return _TRACED_MODELS
    advice = refusal_advice(failure, signed=signed) or next(
        (advice for phrase, advice in _BY_PHRASE.items() if phrase in message), None
    )
    if not advice and error.outcome == "http_error" and error.status:
        advice = _BY_STATUS.get(error.status) or _BY_STATUS_CLASS.get(error.status // 100)
    return advice or (_RAISED if error.traceback else _BY_OUTCOME[error.outcome])


def _has_models_only_in_traces(spec: Mapping[str, Any] | None) -> bool:
    tables = [spec or {}, *(spec or {}).get("stage", ())]
    return any("replay" in each for each in tables) and not any("models" in each for each in tables)


def _check_advice(code: str) -> str | None:
    """For a reply that failed a check."""
    if code.startswith("expect.json."):
        return _WRONG_VALUE
    if _CODE_OF_FAIL.fullmatch(code):
        return f"Your own check at {code} called response.fail for this reply."
    return _BY_CODE.get(code)


def error_name(error: ErrorDetail | FailedRequest) -> str:
    """The outcome with its status and code, as in "throttled (400 ThrottlingException)"."""
    detail = " ".join(str(part) for part in (error.status, error.code) if part)
    if isinstance(error, ErrorDetail) and error.original_status is not None:
        detail += f", original status {error.original_status}"
    return f"{error.outcome} ({detail})" if detail not in ("", error.outcome) else error.outcome
