"""A run's failures: counted by group, and the first few of each for failures.jsonl."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import orjson

from asyncbench.core import limits
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.labels import Names
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, KeptFailure, Tally
from asyncbench.results import files, model

_LINE_START = b'{"t_s":'


def error_details(metadata: PlanMetadata, tally: Tally) -> list[model.ErrorDetail]:
    kinds: dict[ErrorKey, dict[int, ErrorGroup]] = defaultdict(dict)
    for error, group in sorted(tally.errors.items(), key=lambda item: -item[1].requests):
        if error.warmup:
            continue
        kind = error._replace(request=0)
        if kind not in kinds and len(kinds) >= limits.ERROR_GROUPS:
            kind = kind._replace(status=None, code="other", original_status=None)
        known = kinds[kind].get(error.request)
        kinds[kind][error.request] = known.joined(group) if known else group
    names = Names(metadata, tally.labels)
    tracebacks = {each.group: each.traceback for each in reversed(tally.failures) if each.traceback}
    details = [
        model.ErrorDetail(
            outcome=kind.outcome,
            status=kind.status,
            code=kind.code,
            original_status=kind.original_status,
            message=min(groups.values()).message,
            count=sum(group.requests for group in groups.values()),
            by_request={
                names.request(request): model.ErrorOccurrences(
                    count=group.requests, first_s=group.first_us / 1e6, last_s=group.last_us / 1e6
                )
                for request, group in groups.items()
            },
        )
        for kind, groups in kinds.items()
    ]
    for kind, detail in zip(kinds, details, strict=True):
        if kind.group in tracebacks:  # left unset, the key is not saved
            detail.traceback = tracebacks[kind.group]
    return sorted(details, key=lambda detail: -detail.count)


def failed_requests(tally: Tally) -> list[model.FailedRequest]:
    return [_failed_request(each) for each in tally.failures]


def _failed_request(failure: KeptFailure) -> model.FailedRequest:
    fields = failure._asdict()
    for name in ("trace_row", "captured"):  # left unset, the key is not saved
        if fields[name] is None:
            del fields[name]
    return model.FailedRequest(t_s=failure.at_us / 1e6, **fields)


def read_failures(folder: Path) -> list[model.FailedRequest] | None:
    """The lines of failures.jsonl, or None if it is gone or damaged."""
    with suppress(OSError, ValueError):
        if holds_failures(path := folder / files.FAILURES):
            return list(
                map(model.FailedRequest.model_validate_json, path.read_bytes().splitlines())
            )
    return None


def holds_failures(path: Path) -> bool:
    """Whether the file is one of ours. A user's own may have the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(100)
    return start.startswith(_LINE_START) and b',"warmup":' in start


def save_failures(folder: Path, failures: Iterable[model.FailedRequest]) -> None:
    """Writes failures.jsonl, or with no failures, removes an earlier run's."""
    path = folder / files.FAILURES
    if path.exists() and not holds_failures(path):
        return
    if lines := [orjson.dumps(each.to_dict()) + b"\n" for each in failures]:
        files.write_atomically(path, lines, sync=False)
    else:
        path.unlink(missing_ok=True)
