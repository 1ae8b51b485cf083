"""When credentials run out, compared with the time that a plan and its teardown need."""

import time
from collections.abc import Iterable

from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.units import SECOND
from asyncbench.reports.figures import duration
from asyncbench.schedule.rates import durations_ns
from asyncbench.transports.aws.credentials import CredentialRefresher

_TIME_TO_DELETE_S = 3 * 60
TIME_TO_CREATE_S = 15 * 60
_CREATION_SPREAD = 1.5  # how much longer one creation may take than an earlier one
_RENEW = "Log in again for longer, or use a profile that renews its own credentials."


def planned_seconds(plans: Iterable[PlanMetadata]) -> float:
    """The least time that these runs take. A stage that ends by a count adds nothing."""
    return sum(ns or 0 for each in plans for ns in durations_ns(each.phases)) / SECOND


def stop_time(refresher: CredentialRefresher) -> float:
    """The Unix time at which to begin deleting, unless there are new credentials by then."""
    # Short-lived ones are renewed at half their life, so the stop comes after that.
    life_s = refresher.expires_at - refresher.obtained_at
    return refresher.expires_at - min(_TIME_TO_DELETE_S, life_s / 3)


def leaves_time_to_create(refresher: CredentialRefresher, creation_s: float) -> bool:
    """Whether an endpoint that takes this long could still be deleted, if it were begun now."""
    is_final = not refresher.can_renew or bool(refresher.renewal_error)
    return time.time() + (creation_s * _CREATION_SPREAD if is_final else 0) < stop_time(refresher)


def stop_reason(refresher: CredentialRefresher) -> Note:
    cause = f" ({refresher.renewal_error})" if refresher.renewal_error else ""
    return Note(
        "credentials_expired",
        f"The AWS credentials were about to run out, and could not be renewed{cause}. The work "
        f"was stopped, to leave time for deleting. {_RENEW}",
    )


def expiry_warning(refresher: CredentialRefresher, load_s: float, deployments: int) -> str | None:
    """A warning if the credentials cannot be renewed, and may end before the plan does."""
    left_s = refresher.expires_at - time.time()
    needed_s = load_s + deployments * (TIME_TO_CREATE_S + _TIME_TO_DELETE_S)
    if refresher.can_renew or left_s >= needed_s:
        return None
    message = (
        f"The AWS credentials expire in {duration(max(0, round(left_s)))} and cannot be renewed, "
        f"but the plan needs about {duration(round(needed_s))}"
        f"{' to deploy, run and delete' if deployments else ''}, so it may not finish."
    )
    if deployments and left_s < TIME_TO_CREATE_S:
        message += (
            " AWS does not delete an endpoint that is still being created, so if they expire "
            "before it is ready, it stays billed."
        )
    return f"{message} {_RENEW}"
