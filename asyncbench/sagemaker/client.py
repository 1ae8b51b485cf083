"""The client for AWS's control plane. Every call that fails raises AwsError."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import cached_property, partial
from typing import Any, Self

from asyncbench.core.aio import shielded
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.errors import LOOK_UPS, RUNTIME, AwsError, Backoff, as_aws_error
from asyncbench.sagemaker.names import S3Path
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import Target
from asyncbench.transports.aws.access import Access
from asyncbench.transports.aws.credentials import CredentialRefresher
from asyncbench.wire.sigv4 import Credentials

# GovCloud and the isolated partitions have no Price List API.
_PRICE_LISTS = {"aws": "us-east-1", "aws-cn": "cn-northwest-1", "aws-eusc": "eusc-de-east-1"}
_CREATING = ("create_", "copy_", "put_")
_CREDENTIAL_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")
_NOTABLE_WAIT_S = 5


def target_section(spec: Spec) -> Target:
    """[target], with its variables expanded."""
    return Environment().section("target", spec.target or Target(), spec.base_dir)


def access_for(spec: Spec) -> Access:
    target = target_section(spec)
    shared = target.model_dump(include={"region", "profile", "verify", "ca_bundle", "proxy"})
    return Access(runtime_url=target.endpoint_url, **shared)


class Aws:
    """Calls AWS, opening each service's client on first use. Once closed, any loop can reuse it."""

    def __init__(self, access: Access | None = None, prompts: Prompts | None = None) -> None:
        self.access = access or Access()
        self._prompts = prompts or Prompts()
        self._refresher: CredentialRefresher | None = None
        self._accounts: dict[Credentials, str | None] = {}
        self._announced: set[str] = set()
        self._reset()

    def _reset(self) -> None:
        self._clients: dict[str, Any] = {}
        self._exit_stack = AsyncExitStack()
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def disconnect(self) -> None:
        """Closes the connections, which belong to this loop, and keeps the credentials."""
        clients = self._exit_stack
        self._reset()
        await clients.aclose()

    async def close(self) -> None:
        refresher, self._refresher = self._refresher, None
        try:
            await self.disconnect()
        finally:
            if refresher:
                await refresher.close()

    @property
    def region(self) -> str:
        return self.access.region or str(self._session.get_config_variable("region"))

    @property
    def profile(self) -> str | None:
        """The profile that the credentials come from, if one is named."""
        # These win over AWS_PROFILE, but not over a profile that is asked for by name.
        in_environment = any(map(os.environ.get, _CREDENTIAL_VARIABLES))
        return self.access.profile or (None if in_environment else os.environ.get("AWS_PROFILE"))

    @property
    def price_list_region(self) -> str | None:
        from botocore.exceptions import UnknownRegionError

        try:
            return _PRICE_LISTS.get(self._session.get_partition_for_region(self.region))
        except UnknownRegionError:
            return None

    async def log_in(self) -> CredentialRefresher:
        """Gets credentials, with no time limit, since someone may be typing an MFA code."""
        self._refresher = refresher = self._refresher or CredentialRefresher(self.access)
        await refresher.ready()
        return refresher

    async def account(self) -> str | None:
        """The account's id, or None if STS cannot be reached, as in some private networks."""
        refresher = await self.log_in()
        if refresher.credentials not in self._accounts:  # new ones may be another account's
            try:
                account = (await self.call("sts", "get_caller_identity"))["Account"]
            except AwsError as error:
                if error.is_bad_credentials:
                    raise
                account = None
            self._accounts = {refresher.credentials: account}
        return self._accounts[refresher.credentials]

    async def call(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        """Makes one call, with any retries. A streamed `Body` in the answer is read to its end."""
        refresher = await self.log_in()
        attempt = partial(self._attempt, service, operation, parameters)
        if operation.startswith(_CREATING):
            # One that is dropped halfway could land after the teardown has looked for it.
            attempt = partial(shielded, attempt)
        backoff, in_doubt, may_reload = Backoff(service), False, True
        while True:
            signed_with = refresher.credentials
            try:
                return await attempt()
            except AwsError as error:
                error.in_doubt = in_doubt = in_doubt or error.in_doubt
                if error.is_bad_credentials and may_reload and await refresher.replace(signed_with):
                    may_reload = False
                    continue
                if (pause_s := backoff.pause_after(error)) is None:
                    raise
                if backoff.waited_s > _NOTABLE_WAIT_S and error.operation not in self._announced:
                    self._announced.add(error.operation)
                    self._prompts.say(f"{error.operation} got {error.code}; trying again")
            await asyncio.sleep(pause_s)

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
        """The items under `key`, from every page. botocore's paginators cannot retry a page."""
        given, asked = "NextToken", "NextToken"
        if service == "s3":
            given, asked = "NextContinuationToken", "ContinuationToken"
        while True:
            page = await self.call(service, operation, **parameters)
            for item in page.get(key, ()):
                yield item
            if page.get(given) in (None, "", parameters.get(asked)):
                return
            parameters[asked] = page[given]

    def objects(self, path: S3Path) -> AsyncIterator[Any]:
        return self.items("s3", "list_objects_v2", "Contents", Bucket=path.bucket, Prefix=path.key)

    async def tags(self, arn: str) -> dict[str, str]:
        listing = self.items("sagemaker", "list_tags", "Tags", ResourceArn=arn)
        return {tag["Key"]: tag["Value"] async for tag in listing}

    async def _attempt(
        self, service: str, operation: str, parameters: dict[str, Any]
    ) -> dict[str, Any]:
        with as_aws_error(service, operation):
            client = await self._client(service)
            async with asyncio.timeout(polling.LOOK_UP_S if service in LOOK_UPS else None):
                answer: dict[str, Any] = await getattr(client, operation)(**parameters)
                if "Body" in answer:
                    answer["Body"] = await answer["Body"].read()
                return answer

    @cached_property
    def _session(self) -> Any:
        from asyncbench.transports.aws.session import GivenCredentials, aws_session

        def newest() -> Credentials | None:
            return self._refresher.credentials if self._refresher else None

        session = aws_session(self.access)
        session.register_component("credential_provider", GivenCredentials(newest))
        return session

    async def _client(self, service: str) -> Any:
        async with self._opening:
            if service not in self._clients:
                client = self._create_client(service)
                self._clients[service] = await self._exit_stack.enter_async_context(client)
            return self._clients[service]

    def _create_client(self, service: str) -> Any:
        from aiobotocore.config import AioConfig

        config = AioConfig(
            retries={"mode": "standard", "total_max_attempts": 1},  # `Backoff` decides
            read_timeout={RUNTIME: 70, "s3": 300}.get(service, 30),
            max_pool_connections=polling.AT_ONCE,
        )
        return self._session.create_client(
            service,
            region_name=self.price_list_region if service == "pricing" else self.region,
            endpoint_url=self.access.runtime_url if service == RUNTIME else None,
            config=config,
        )
