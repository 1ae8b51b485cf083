"""Finds credentials, region and endpoint as boto3 would, and keeps the credentials fresh."""

import asyncio
import logging
import math
import os
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Target
from asyncbench.wire.sigv4 import Keys

# botocore renews only in the last 15 minutes, and then on every call; so we choose the moments.
_EARLIEST_RENEWAL_S = 14 * 60
_SHORTEST_PAUSE_S = 0.5
_LONGEST_LIFE_S = 7 * 24 * 3600
_LOG_IN = "Log in again (for SSO, `aws sso login`), or check target.profile and AWS_PROFILE."


class AwsAccess:
    """Works on a thread of its own: a renewal can block for long, and the load must not wait.

    The attributes may be read from any thread.
    """

    keys: Keys
    region: str
    endpoint_url: str
    ca_bundle: str | None

    def __init__(self, target: Target) -> None:
        self.expires_at = math.inf  # Unix time
        self.trouble = ""  # why the last renewal failed
        self._target = target
        self._ready: Future[None] = Future()
        self._loop = asyncio.new_event_loop()
        self._refused = asyncio.Event()
        self._task = self._loop.create_task(self._keep_fresh())
        self._thread = threading.Thread(target=self._work, name="asyncbench-keys", daemon=True)
        self._thread.start()

    @property
    def is_usable(self) -> bool:
        return self._thread.is_alive() and self.expires_at > time.time() + 1

    async def ready(self) -> None:
        """Raises StartError."""
        await asyncio.wrap_future(self._ready)

    def refused(self) -> None:
        """The target says that the keys have run out, whatever we thought."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._refused.set)

    async def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._task.cancel)
        await asyncio.to_thread(self._thread.join, 0.5)

    def _work(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.close()

    async def _keep_fresh(self) -> None:
        if not self._ready.set_running_or_notify_cancel():
            return
        try:
            credentials = await self._resolve()
        except Exception as error:
            self._ready.set_exception(_start_error(error))
            return
        self._ready.set_result(None)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._refused.wait(), self._pause_s())
            old_keys, was_refused = self.keys, self._refused.is_set()
            try:
                if was_refused:  # look afresh: someone may have put new keys in the file
                    credentials = await self._session().get_credentials()
                await self._read(credentials)
            except Exception as error:
                self.trouble = str(error).strip()
            if was_refused:
                self._refused.clear()
                if self.keys == old_keys:
                    self.expires_at = 0

    def _pause_s(self) -> float | None:
        left_s = self.expires_at - time.time()
        if math.isinf(left_s) or left_s < -60:
            return None
        return max(_SHORTEST_PAUSE_S, left_s - _EARLIEST_RENEWAL_S, min(left_s / 2, 60))

    def _session(self) -> Any:
        from aiobotocore.session import AioSession

        return AioSession(profile=self._target.profile)

    async def _resolve(self) -> Any:
        # It logs failed renewals, which Python would print if nobody listened.
        if not (logger := logging.getLogger("aiobotocore")).handlers:
            logger.addHandler(logging.NullHandler())
        session, target = self._session(), self._target
        region = (
            target.region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
        )
        if not region:
            raise StartError("No AWS region is set. Set target.region, or AWS_REGION.")
        session.set_config_variable("region", region)  # assume-role's own client needs it too
        credentials = await session.get_credentials()
        if credentials is None:
            raise StartError(
                "No AWS credentials were found. Log in, set AWS_PROFILE or target.profile, "
                "or try the spec without AWS by adding --simulate."
            )
        await self._read(credentials)
        client = session.create_client("sagemaker-runtime", endpoint_url=target.endpoint_url)
        async with client as runtime:
            self.region, self.endpoint_url = runtime.meta.region_name, runtime.meta.endpoint_url
        self.ca_bundle = session.get_config_variable("ca_bundle")
        return credentials

    async def _read(self, credentials: Any) -> None:
        frozen = await credentials.get_frozen_credentials()
        self.keys = Keys(frozen.access_key, frozen.secret_key, frozen.token)
        self.expires_at, self.trouble = time.time() + _seconds_left(credentials), ""


def _seconds_left(credentials: Any) -> float:
    """botocore tells only whether keys run out within a given time, so we close in on it."""
    runs_out_within = getattr(credentials, "refresh_needed", None)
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
    return StartError(f"Cannot get AWS credentials: {str(error).strip().rstrip('.')}. {_LOG_IN}")
