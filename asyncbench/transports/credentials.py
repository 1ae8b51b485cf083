"""Finds credentials, region and endpoint as boto3 would, and keeps the credentials fresh."""

import asyncio
import logging
import math
import re
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.core.plan import PlannedTarget
from asyncbench.transports.aws_session import aws_session
from asyncbench.wire.sigv4 import Credentials

# botocore renews only in the last 15 minutes, and then on every call; so we choose the moments.
_EARLIEST_RENEWAL_S = 14 * 60
_SHORTEST_PAUSE_S = 0.5
_LONGEST_LIFE_S = 7 * 24 * 3600
_AFTER_RENEWAL_S = 2.5  # for this long after a renewal, refusals may be of the old keys
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_LOG_IN = "Log in again (for SSO, `aws sso login`), or check target.profile and AWS_PROFILE."

if sys.platform == "win32":
    _Loop = asyncio.ProactorEventLoop  # the selector loop has no subprocesses there
else:
    _Loop = asyncio.SelectorEventLoop


class _ProcessTrackingLoop(_Loop):
    """A loop that can end its credential_process, which aiobotocore leaves running on cancel."""

    _process: asyncio.SubprocessTransport | None = None

    async def subprocess_exec(self, *arguments: Any, **options: Any) -> Any:
        self._process, protocol = await super().subprocess_exec(*arguments, **options)
        return self._process, protocol

    async def end_process(self) -> None:
        if process := self._process:
            process.close()
            for _ in range(20):
                await asyncio.sleep(0)
                if process.get_returncode() is not None:
                    break
                await asyncio.sleep(0.01)


class AwsAccess:
    """A target's region, address and current credentials, which any thread may read.

    It renews the credentials on a thread of its own, since that can block for long.
    """

    credentials: Credentials
    region: str
    endpoint_url: str
    ca_bundle: str | None

    def __init__(self, target: PlannedTarget) -> None:
        self.expires_at = math.inf  # Unix time
        self.renewal_error = ""
        self._target = target
        self._renewed_at = -math.inf
        self._ready: Future[None] = Future()
        self._loop = _ProcessTrackingLoop()
        self._refused = asyncio.Event()
        self._task = self._loop.create_task(self._keep_fresh())
        self._thread = threading.Thread(target=self._work, name="asyncbench-keys", daemon=True)
        self._thread.start()

    @property
    def is_usable(self) -> bool:
        return self._thread.is_alive() and self.expires_at > time.time() + 1

    async def ready(self) -> None:
        """Waits for the first credentials. Raises StartError."""
        await asyncio.wrap_future(self._ready)

    def refused(self) -> None:
        """Renews at once: the target says that the credentials have expired."""
        if time.monotonic() - self._renewed_at > _AFTER_RENEWAL_S:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._refused.set)

    async def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._task.cancel)
        await asyncio.to_thread(self._thread.join, 0.5)

    def _work(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.run_until_complete(self._loop.end_process())
        self._loop.close()

    async def _keep_fresh(self) -> None:
        if not self._ready.set_running_or_notify_cancel():
            return
        try:
            source = await self._resolve()
        except Exception as error:
            self._ready.set_exception(_start_error(error))
            return
        self._ready.set_result(None)
        are_new = True
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause_s(are_new)):
                    await self._refused.wait()
            previous = self.credentials
            was_refused = self._refused.is_set()
            self.renewal_error = self.renewal_error or "the renewal gave no answer in time"
            try:
                if was_refused:  # look afresh: someone may have put new keys in the file
                    session = aws_session(self._target.profile, self._target.region)
                    source = await _credential_source(session)
                await self._read(source, just_loaded=was_refused)
            except Exception as error:
                self.renewal_error = _describe(error)
            if are_new := self.credentials != previous:
                self._renewed_at = time.monotonic()
                self._refused.clear()
            elif was_refused:
                self._refused.clear()
                self.expires_at = 0

    def _pause_s(self, are_new: bool) -> float | None:
        """The wait before renewing: half the time left, but at most a minute after a failure."""
        left_s = self.expires_at - time.time()
        if math.isinf(left_s) or left_s < -60:
            return None
        half_s = left_s / 2 if are_new else min(left_s / 2, 60)
        return max(_SHORTEST_PAUSE_S, left_s - _EARLIEST_RENEWAL_S, half_s)

    async def _resolve(self) -> Any:
        # aiobotocore logs failed renewals, which Python would print if nobody listened.
        if not (logger := logging.getLogger("aiobotocore")).handlers:
            logger.addHandler(logging.NullHandler())
        session = aws_session(self._target.profile, self._target.region)
        url = self._target.endpoint_url
        # This client only gives the address. It is slow to make, so the real keys come after it.
        unused = {"aws_access_key_id": "-", "aws_secret_access_key": "-", "verify": True}
        try:
            client = session.create_client("sagemaker-runtime", endpoint_url=url, **unused)
            async with client as runtime:
                self.region, self.endpoint_url = runtime.meta.region_name, runtime.meta.endpoint_url
        except Exception as error:
            raise StartError(
                f"Cannot work out SageMaker's address: {_describe(error)}. Check the region, "
                "target.endpoint_url and AWS_ENDPOINT_URL."
            ) from None
        self.ca_bundle = session.get_config_variable("ca_bundle")
        source = await _credential_source(session)
        await self._read(source, just_loaded=True)
        return source

    async def _read(self, source: Any, *, just_loaded: bool) -> None:
        # Asked the public way, botocore would at once fetch short-lived keys a second time.
        frozen = getattr(source, "_frozen_credentials", None)
        if not (just_loaded and frozen and _seconds_left(source)):
            frozen = await source.get_frozen_credentials()
        if not f"{frozen.access_key}{frozen.secret_key}{frozen.token}".isprintable():
            raise StartError(
                "The AWS credentials hold a line break or another control character. If they come "
                "from a file that was saved on Windows, change its line endings."
            )
        self.credentials = Credentials(frozen.access_key, frozen.secret_key, frozen.token)
        self.expires_at = time.time() + _seconds_left(source)
        self.renewal_error = ""


async def _credential_source(session: Any) -> Any:
    if (source := await session.get_credentials()) is None:
        raise StartError(
            "No AWS credentials were found. Log in, set AWS_PROFILE or target.profile, "
            "or try the spec without AWS: `asyncbench run --simulate`, or `simulate=True`."
        )
    return source


def _describe(error: Exception) -> str:
    return _URL_LOGIN.sub("***@", str(error).strip().rstrip(".")) or type(error).__name__


def _seconds_left(source: Any) -> float:
    """The time until expiry, by bisection: botocore tells only if it is within a given time."""
    runs_out_within = getattr(source, "refresh_needed", None)
    if runs_out_within is None or not runs_out_within(_LONGEST_LIFE_S):
        return math.inf
    low, high = 0.0, float(_LONGEST_LIFE_S)
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (low, middle) if runs_out_within(middle) else (middle, high)
    return low


def _start_error(error: Exception) -> StartError:
    if isinstance(error, StartError):
        return error
    if isinstance(error, EOFError):
        return StartError(
            "The profile asks for an MFA code, and a worker has no terminal to ask on. Get keys "
            "first: eval $(aws configure export-credentials --profile NAME --format env)"
        )
    return StartError(f"Cannot get AWS credentials: {_describe(error)}. {_LOG_IN}")
