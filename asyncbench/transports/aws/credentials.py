"""Finds credentials as boto3 would, and keeps them fresh."""

import asyncio
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.core.plan import TemporaryKeys
from asyncbench.transports.aws import mfa
from asyncbench.transports.aws.access import Access, error_text
from asyncbench.transports.aws.failures import KEYS_EXPIRED, NO_CREDENTIALS, as_start_error
from asyncbench.wire.sigv4 import Credentials

# botocore renews only in the last 15 minutes, and then on every call; so we choose the moments.
_EARLIEST_RENEWAL_S = 14 * 60
_SHORTEST_PAUSE_S = 0.5
_LONGEST_LIFE_S = 7 * 24 * 3600
_AFTER_RENEWAL_S = 2.5  # for this long after a renewal, refusals may be of the old keys
_LONGEST_RELOAD_S = 10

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


class CredentialRefresher:
    """A profile's current credentials, which any thread or loop may read.

    It renews them on a thread of its own, since that can block for long. If a renewal fails, the
    old ones stay in use, where botocore would raise for their last ten minutes.
    """

    credentials: Credentials

    def __init__(self, access: Access) -> None:
        self.obtained_at = 0.0  # Unix time
        self.expires_at = math.inf
        self.can_renew = True
        self.renewal_error = ""
        self._access = access
        self._renewed_at = -math.inf
        self._has_asked_for_code = False
        self._files = ExitStack()
        self._ready: Future[None] = Future()
        self._ready.set_running_or_notify_cancel()  # so that no one waiter can cancel it
        self._loop = _ProcessTrackingLoop()
        self._refused = asyncio.Event()
        self._task = self._loop.create_task(self._keep_fresh())
        self._thread = threading.Thread(target=self._work, name="asyncbench-keys", daemon=True)
        self._thread.start()

    @property
    def is_usable(self) -> bool:
        return self._thread.is_alive() and self.expires_at > time.time() + 1

    @property
    def keys(self) -> TemporaryKeys:
        now = self.credentials
        return TemporaryKeys(now.access_key, now.secret_key, now.token, self.expires_at)

    async def ready(self) -> None:
        """Waits for the first credentials. Raises StartError."""
        if not self._ready.done():
            await asyncio.wrap_future(self._ready)
        self._ready.result()

    def refused(self) -> None:
        """Reads the profile again: the target says that the credentials have expired."""
        if time.monotonic() - self._renewed_at > _AFTER_RENEWAL_S:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._refused.set)

    async def replace(self, refused: Credentials) -> bool:
        """Looks for credentials other than these, and says whether there now are some."""
        if self.credentials == refused and self._thread.is_alive():
            reload = asyncio.run_coroutine_threadsafe(self._reload(), self._loop)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(reload), _LONGEST_RELOAD_S)
        return self.credentials != refused

    async def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._task.cancel)
        await asyncio.to_thread(self._thread.join, 0.5)

    def _work(self) -> None:
        with self._files, suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.run_until_complete(self._loop.end_process())
        self._loop.close()

    async def _keep_fresh(self) -> None:
        try:
            self._trust_the_usual_authorities_too()
            await self._load(self._ask_for_code)
        except Exception as error:
            self._ready.set_exception(as_start_error(error))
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
            await (self._reload() if was_refused else self._renew())
            if are_new := self.credentials != previous:
                self._renewed_at = time.monotonic()
                self._refused.clear()
            elif was_refused:
                self._refused.clear()
                self.expires_at = 0

    def _pause_s(self, are_new: bool) -> float | None:
        """The wait before renewing: half the time left, but at most a minute after a failure."""
        left_s = self.expires_at - time.time()
        if math.isinf(left_s) or left_s < -60 or not self.can_renew:
            return None
        half_s = left_s / 2 if are_new else min(left_s / 2, 60)
        return max(_SHORTEST_PAUSE_S, left_s - _EARLIEST_RENEWAL_S, half_s)

    async def _renew(self) -> None:
        try:
            await self._read(self._source, just_loaded=False)
        except Exception as error:
            self.renewal_error = error_text(error)

    async def _reload(self) -> None:
        """Looks afresh, since someone may have logged in again or put new keys in the file."""
        try:
            await self._load(_refuse_to_ask)
        except Exception as error:
            self.renewal_error = error_text(error)

    def _trust_the_usual_authorities_too(self) -> None:
        """The spec's bundle may be only for a private endpoint, and STS and SSO are public."""
        from asyncbench.transports.aws.session import usual_certificates

        access = self._access
        if access.ca_bundle and access.verify:
            folder = self._files.enter_context(TemporaryDirectory(prefix="asyncbench-"))
            own = access.ca_pem or Path(access.ca_bundle).read_bytes()
            both = Path(folder, "ca.pem")
            both.write_bytes(own + b"\n" + usual_certificates(access.profile))
            self._access = replace(access, ca_bundle=str(both))

    def _ask_for_code(self, prompt: str) -> str:
        if self._ready.done():  # in a renewal, when nobody may be there to answer
            return _refuse_to_ask(prompt)
        self._has_asked_for_code = True
        return mfa.ask_for_code(prompt)

    async def _load(self, prompter: Callable[[str], str]) -> None:
        from asyncbench.transports.aws.session import ask_for_mfa_with, aws_session

        session = aws_session(self._access)
        ask_for_mfa_with(session, prompter)
        if (source := await session.get_credentials()) is None:
            raise StartError(NO_CREDENTIALS)
        profile = repr((session.profile, session.get_scoped_config()))
        known = self._access.mfa_keys or mfa.remembered(profile)
        if known and source.method == "assume-role":
            self._use(known)
            self.can_renew = False
            return
        await self._read(source, just_loaded=True)
        self._source = source
        self.can_renew = source.method != "env" and not self._has_asked_for_code
        if self._has_asked_for_code:
            mfa.remember(profile, self.keys)

    async def _read(self, source: Any, *, just_loaded: bool) -> None:
        if source.method == "env" and not _seconds_left(source):
            raise StartError(KEYS_EXPIRED)
        # Asked the public way, botocore would at once fetch short-lived keys a second time.
        frozen = getattr(source, "_frozen_credentials", None)
        if not (just_loaded and frozen and _seconds_left(source)):
            frozen = await source.get_frozen_credentials()
        if not f"{frozen.access_key}{frozen.secret_key}{frozen.token}".isprintable():
            raise StartError(
                "The AWS credentials hold a line break or another control character. If they come "
                "from a file that was saved on Windows, change its line endings."
            )
        expires_at = time.time() + _seconds_left(source)
        self._use(TemporaryKeys(frozen.access_key, frozen.secret_key, frozen.token, expires_at))

    def _use(self, keys: TemporaryKeys) -> None:
        credentials = Credentials(keys.access_key, keys.secret_key, keys.token)
        if not self.obtained_at or credentials != self.credentials:
            self.obtained_at = time.time()
        self.credentials, self.expires_at = credentials, keys.expires_at
        self.renewal_error = ""


async def keys_from_mfa(access: Access) -> TemporaryKeys:
    """Asks for the profile's MFA code, unless an earlier one's keys still last."""
    refresher = CredentialRefresher(access)
    try:
        await refresher.ready()
        return refresher.keys
    finally:
        await refresher.close()


def _refuse_to_ask(prompt: str) -> str:
    raise StartError("new ones need an MFA code")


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
