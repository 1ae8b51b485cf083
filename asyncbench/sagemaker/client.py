"""The client for AWS's control plane. Every call that fails raises AwsError."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from asyncbench.core.errors import StartError
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.names import S3Path
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import Target
from asyncbench.transports.aws_session import aws_session

RUNTIME = "sagemaker-runtime"

_ATTEMPTS = 4
_LOOK_UPS = ("pricing", "service-quotas", "sts")  # tried once and briefly: each has a fallback
_PRICE_LIST_REGION = "us-east-1"
_BAD_CREDENTIALS = (
    "ExpiredToken", "ExpiredTokenException", "InvalidAccessKeyId", "InvalidClientTokenId",
    "UnrecognizedClientException", "NoCredentialsError", "PartialCredentialsError",
    "ProfileNotFound", "SSOTokenLoadError", "UnauthorizedSSOTokenError",
)  # fmt: skip


class AwsError(StartError):
    """A call to AWS that failed. `status` is the HTTP status, or None if no answer came."""

    def __init__(self, operation: str, code: str, text: str = "", status: int | None = None):
        super().__init__(operation, code)  # not `text`, which may hold a secret until it is masked
        self.operation, self.code, self.text, self.status = operation, code, text, status

    def __str__(self) -> str:
        fix = ""
        if self.code in ("AccessDenied", "AccessDeniedException", "403"):
            fix = " Allow that call in the IAM policy."
        elif self.code in _BAD_CREDENTIALS:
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
    def is_transient(self) -> bool:
        """Whether the same call could succeed later."""
        if self.status is None:
            return self.code not in (*_BAD_CREDENTIALS, "ParamValidationError")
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
    """Calls AWS, opening each service's client on first use. Once closed, any loop can reuse it."""

    def __init__(self, access: Access | None = None) -> None:
        self.access = access or Access()
        self._reset()

    def _reset(self) -> None:
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        self._exit_stack = AsyncExitStack()
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        clients = self._exit_stack
        self._reset()
        await clients.aclose()

    @property
    def region(self) -> str:
        return self.access.region or str(self._get_session().get_config_variable("region"))

    @property
    def profile(self) -> str | None:
        return self.access.profile or os.environ.get("AWS_PROFILE")

    async def account(self) -> str | None:
        """The account's id, or None if STS cannot be reached, as in some private networks."""
        try:
            return str((await self.call("sts", "get_caller_identity"))["Account"])
        except AwsError as error:
            if error.code in _BAD_CREDENTIALS:
                raise
            return None

    async def call(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        """Makes one call. A streamed `Body` in the answer is read to its end."""
        with _as_aws_error(service, operation):
            client = await self._client(service)
            async with _time_limit(service):
                answer: dict[str, Any] = await getattr(client, operation)(**parameters)
                if "Body" in answer:
                    answer["Body"] = await answer["Body"].read()
                return answer

    async def find(self, service: str, operation: str, **parameters: Any) -> dict[str, Any] | None:
        """Like `call`, but None where AWS says that there is no such thing."""
        try:
            return await self.call(service, operation, **parameters)
        except AwsError as error:
            if error.is_missing:
                return None
            raise

    async def items(
        self, service: str, operation: str, key: str, **args: Any
    ) -> AsyncIterator[Any]:
        """The items under `key`, from every page of a listing."""
        with _as_aws_error(service, operation):
            client = await self._client(service)
            pages = aiter(client.get_paginator(operation).paginate(**args))
            while True:
                async with _time_limit(service):
                    page = await anext(pages, None)
                if page is None:
                    return
                for item in page.get(key, ()):
                    yield item

    def objects(self, path: S3Path) -> AsyncIterator[Any]:
        return self.items("s3", "list_objects_v2", "Contents", Bucket=path.bucket, Prefix=path.key)

    async def tags(self, arn: str) -> dict[str, str]:
        listing = self.items("sagemaker", "list_tags", "Tags", ResourceArn=arn)
        return {tag["Key"]: tag["Value"] async for tag in listing}

    def _get_session(self) -> Any:
        from botocore.exceptions import BotoCoreError

        try:
            self._session = self._session or aws_session(self.access.profile, self.access.region)
        except BotoCoreError as error:
            raise StartError(f"{error}. Check the AWS profile and its files.") from error
        return self._session

    async def _client(self, service: str) -> Any:
        async with self._opening:
            if service not in self._clients:
                client = self._create_client(service)
                self._clients[service] = await self._exit_stack.enter_async_context(client)
            return self._clients[service]

    def _create_client(self, service: str) -> Any:
        from aiobotocore.config import AioConfig

        access = self.access
        once = service == RUNTIME or service in _LOOK_UPS  # a retry would falsify a load time
        config = AioConfig(
            retries={"mode": "standard", "total_max_attempts": 1 if once else _ATTEMPTS},
            connect_timeout=10,
            read_timeout={RUNTIME: 70, "s3": 300}.get(service, 30),
            max_pool_connections=polling.AT_ONCE,
            proxies={"http": access.proxy, "https": access.proxy} if access.proxy else None,
        )
        return self._get_session().create_client(
            service,
            region_name=_PRICE_LIST_REGION if service == "pricing" else self.region,
            endpoint_url=access.runtime_url if service == RUNTIME else None,
            verify=access.verify,
            config=config,
        )


def _time_limit(service: str) -> asyncio.Timeout:
    return asyncio.timeout(polling.LOOK_UP_S if service in _LOOK_UPS else None)


@contextmanager
def _as_aws_error(service: str, operation: str) -> Iterator[None]:
    from aiohttp import ClientError as NetworkError
    from botocore.exceptions import BotoCoreError, ClientError

    name = f"{service}:{operation.title().replace('_', '')}"
    try:
        yield
    except ClientError as error:
        details = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        text = " ".join(str(details.get("Message") or "").split())[:1024]
        if not text or text.startswith("<"):  # such as a proxy's error page
            text = "no reason was given"
        raise AwsError(name, details.get("Code") or str(status), text, status) from error
    except (BotoCoreError, NetworkError, OSError) as error:
        raise AwsError(name, type(error).__name__, str(error) or "no answer came") from error
