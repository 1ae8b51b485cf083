"""The one way in which workflows call AWS. Whatever goes wrong comes out as an AwsError."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from asyncbench.core.errors import StartError
from asyncbench.sagemaker import polling
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import Target

RUNTIME = "sagemaker-runtime"

_ATTEMPTS = 4
_LOOK_UPS = ("pricing", "service-quotas", "sts")
_PRICE_LIST_REGION = "us-east-1"
_REFUSALS = ("AccessDenied", "AccessDeniedException", "403")
_BAD_KEYS = (
    *("ExpiredToken", "ExpiredTokenException", "InvalidAccessKeyId", "InvalidClientTokenId"),
    *("UnrecognizedClientException", "NoCredentialsError", "PartialCredentialsError"),
    *("ProfileNotFound", "SSOTokenLoadError", "UnauthorizedSSOTokenError"),
)


class AwsError(StartError):
    """`status` is None if no answer came."""

    def __init__(self, operation: str, code: str, text: str, status: int | None = None) -> None:
        super().__init__(operation, code)
        self.operation, self.code, self.text, self.status = operation, code, text, status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.operation, self.code, self.text, self.status)

    def __str__(self) -> str:
        fix = ""
        if self.code in _REFUSALS:
            fix = " Allow that call in the IAM policy."
        elif self.code in _BAD_KEYS:
            fix = " Sign in to AWS again, or choose a profile with AWS_PROFILE."
        elif self.is_over_quota:
            fix = " Ask for more in Service Quotas, or delete what is not in use."
        return f"{self.operation} failed ({self.code}): {self.text.rstrip('.')}.{fix}"

    @property
    def is_missing(self) -> bool:
        return self.code in ("NoSuchKey", "NoSuchBucket", "404", "ResourceNotFound") or (
            self.code == "ValidationException" and "could not find" in self.text.lower()
        )

    @property
    def is_over_quota(self) -> bool:
        return self.code == "ResourceLimitExceeded"

    @property
    def may_pass(self) -> bool:
        """Whether the same call could succeed later."""
        if self.status is None:
            return self.code not in (*_BAD_KEYS, "ParamValidationError")
        return self.status >= 500 or self.status == 429 or "Throttl" in self.code


def target_section(spec: Spec) -> Target:
    """[target], with its variables expanded."""
    return Environment().section("target", spec.target or Target(), spec.base_dir)


@dataclass(frozen=True)
class Access:
    """Which account and region, and how to reach them. `runtime_url` is for invocations only."""

    region: str | None = None
    profile: str | None = None
    runtime_url: str | None = field(default=None, repr=False)
    verify: bool | str | None = None
    proxy: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, spec: Spec) -> Self:
        target = target_section(spec)
        verify = target.ca_bundle if target.verify else False
        return cls(target.region, target.profile, target.endpoint_url, verify, target.proxy)


class Aws:
    """Opens clients as they are needed. Once closed it can be used again, on any loop."""

    def __init__(self, access: Access | None = None) -> None:
        self.access = access or Access()
        self._forget()

    def _forget(self) -> None:
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        self._open = AsyncExitStack()
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        clients = self._open
        self._forget()
        await clients.aclose()

    @property
    def region(self) -> str:
        found = self.access.region or os.environ.get("AWS_REGION") or self._setting("region")
        if not found:
            raise StartError("No AWS region is set. Set AWS_REGION, or region under [target].")
        return str(found)

    @property
    def profile(self) -> str | None:
        return self.access.profile or os.environ.get("AWS_PROFILE")

    async def account(self) -> str | None:
        """None if STS cannot be reached, as in some private networks."""
        try:
            return str((await self.call("sts", "get_caller_identity"))["Account"])
        except AwsError as error:
            if error.code in _BAD_KEYS:
                raise
            return None

    async def call(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        """The answer, with any streamed `Body` read to its end."""
        from aiohttp import ClientError as NetworkError
        from botocore.exceptions import BotoCoreError, ClientError

        name = f"{service}:{operation.title().replace('_', '')}"
        try:
            client = await self._client(service)
            async with asyncio.timeout(polling.LOOK_UP_S if service in _LOOK_UPS else None):
                answer: dict[str, Any] = await getattr(client, operation)(**parameters)
                if "Body" in answer:
                    answer["Body"] = await answer["Body"].read()
                return answer
        except ClientError as error:
            details, status = error.response.get("Error", {}), _status(error.response)
            text = " ".join(str(details.get("Message") or "").split())[:1024]
            if not text or text.startswith("<"):  # such as a proxy's error page
                text = "no reason was given"
            raise AwsError(name, details.get("Code") or str(status), text, status) from error
        except (BotoCoreError, NetworkError, OSError) as error:
            raise AwsError(name, type(error).__name__, str(error) or "no answer came") from error

    async def find(self, service: str, operation: str, **parameters: Any) -> dict[str, Any] | None:
        """Like `call`, but None where AWS says that there is no such thing."""
        try:
            return await self.call(service, operation, **parameters)
        except AwsError as error:
            if error.is_missing:
                return None
            raise

    async def items(
        self, service: str, operation: str, key: str, **parameters: Any
    ) -> AsyncIterator[Any]:
        """What is under `key`, from every page."""
        ask, told = ("NextToken", "NextToken")
        if service == "s3":
            ask, told = ("ContinuationToken", "NextContinuationToken")
        while True:
            page = await self.call(service, operation, **parameters)
            for item in page.get(key, ()):
                yield item
            if not page.get(told):
                return
            parameters[ask] = page[told]

    def _setting(self, name: str) -> Any:
        from aiobotocore.session import AioSession
        from botocore.exceptions import BotoCoreError

        try:
            self._session = self._session or AioSession(profile=self.access.profile)
            return self._session.get_config_variable(name)
        except BotoCoreError as error:
            raise StartError(f"{error}. Check the AWS profile and its files.") from error

    async def _client(self, service: str) -> Any:
        async with self._opening:
            if service not in self._clients:
                self._setting("region")
                self._clients[service] = await self._open.enter_async_context(self._new(service))
            return self._clients[service]

    def _new(self, service: str) -> Any:
        from aiobotocore.config import AioConfig

        access = self.access
        # A resent invocation would falsify its timing, and look-ups have a fallback.
        once = service == RUNTIME or service in _LOOK_UPS
        config = AioConfig(
            retries={"mode": "standard", "total_max_attempts": 1 if once else _ATTEMPTS},
            connect_timeout=10,
            read_timeout={RUNTIME: 70, "s3": 300}.get(service, 30),
            max_pool_connections=polling.AT_ONCE,
            proxies={"http": access.proxy, "https": access.proxy} if access.proxy else None,
        )
        return self._session.create_client(
            service,
            region_name=_PRICE_LIST_REGION if service == "pricing" else self.region,
            endpoint_url=access.runtime_url if service == RUNTIME else None,
            verify=access.verify,
            config=config,
        )


def _status(response: dict[str, Any]) -> int:
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
