"""The table of errors: a row for each outcome, status and code."""

from collections import defaultdict

from asyncbench.core import limits
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, Tally
from asyncbench.results import model


def error_details(metadata: PlanMetadata, tally: Tally) -> list[model.ErrorDetail]:
    kinds: dict[ErrorKey, dict[int, ErrorGroup]] = defaultdict(dict)
    for error, group in sorted(tally.errors.items(), key=lambda item: -item[1].requests):
        if error.warmup:
            continue
        kind = error._replace(request=0)
        if kind not in kinds and len(kinds) >= limits.ERROR_GROUPS:
            kind = kind._replace(status=None, code="other")
        known = kinds[kind].get(error.request)
        kinds[kind][error.request] = known.joined(group) if known else group
    details = [
        model.ErrorDetail(
            outcome=kind.outcome,
            status=kind.status,
            code=kind.code,
            message=min(groups.values()).message,
            count=sum(group.requests for group in groups.values()),
            by_request={
                metadata.requests[request]: model.ErrorOccurrences(
                    count=group.requests, first_s=group.first_us / 1e6, last_s=group.last_us / 1e6
                )
                for request, group in groups.items()
            },
        )
        for kind, groups in kinds.items()
    ]
    return sorted(details, key=lambda detail: -detail.count)
