"""Keeps recorded bodies out of what a run saves and shows, apart from failures.jsonl.

They are customers' data, and a reply, a container's error or a hook's exception may quote them.
"""

import re
from dataclasses import replace

from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.tally import NOTICE_EXAMPLE, ErrorKey, KeptFailure, Tally
from asyncbench.wire.readers.captured import DIFFERS

WITHHELD = "The details may quote recorded data, so only failures.jsonl has them."
_OUR_OWN = ("timeout", "dropped", "connection_error")
_FROM_AWS = ("throttled", "not_ready", "http_error")
_SAFE_START = re.compile(
    rf"Received (?:client|server) error \(\d+\)|{DIFFERS}|The status was \d+"
    r"|The reply (?:does not (?:contain|match)|is not JSON)"
)
_FRAME = re.compile(r'^  File ".*", line \d+.*\n', re.MULTILINE)


def without_recorded_data(metadata: PlanMetadata, tally: Tally) -> Tally:
    """The tally with no text that the target or a hook wrote."""
    has_send = "send" in metadata.hooks
    is_sagemaker = not (has_send or metadata.spec.get("target", {}).get("url"))

    def public(error: ErrorKey | KeptFailure, message: str) -> str:
        is_from_aws = (error.outcome in _FROM_AWS and error.code) or error.original_status == 0
        if not message or (error.outcome in _OUR_OWN and not has_send):
            return message
        if is_sagemaker and is_from_aws:
            return message
        start = _SAFE_START.match(message)
        return f"{start[0]}. {WITHHELD}" if start else WITHHELD

    errors = {
        key: group._replace(message=public(key, group.message))
        for key, group in tally.errors.items()
    }
    notices = {
        code: group._replace(message=group.message.partition(NOTICE_EXAMPLE)[0])
        for code, group in tally.notices.items()
    }
    failures = tuple(
        each._replace(
            message=public(each, each.message),
            body=None,
            captured=None,
            traceback=each.traceback and "".join(_FRAME.findall(each.traceback)),
        )
        for each in tally.failures
    )
    return replace(tally, errors=errors, notices=notices, failures=failures)
