"""The aiobotocore transport: slow, but AWS's own code, so the native one must agree with it."""

import asyncio
import os
from contextlib import AsyncExitStack
from typing import Any

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.credentials import AioCredentials
from aiobotocore.session import AioSession
from botocore.credentials import ReadOnlyCredentials

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.plan import Plan, RequestKind
from asyncbench.transports.dialer import Dialer, DialError
from asyncbench.transports.hang_ups import ReconnectBackoff
from asyncbench.transports.network_failures import start_error
from asyncbench.transports.reference_reply import describe, read
from asyncbench.transports.reference_session import (
    Answered,
    Attempt,
    TimedSession,
    add_extra_headers,
    current_attempt,
)
from asyncbench.transports.route import Route
from asyncbench.transports.tasked import TaskedTransport
from asyncbench.wire.encoder import body_of, headers_of

# The route has resolved everything already, so this session must read no profile of its own.
_NO_PROFILE = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class AiobotocoreTransport(TaskedTransport):
    def __init__(self, plan: Plan, route: Route) -> None:
        super().__init__()
        self._plan, self._route = plan, route
        self._endpoint = plan.target and plan.target.endpoint
        self._stack = AsyncExitStack()
        self._reconnect_backoff = ReconnectBackoff()
        self.secrets, self.keys_expired = route.secrets, route.keys_expired

    async def open(self, listener: Listener, connections: int) -> None:
        self.listener, route = listener, self._route
        try:
            (await Dialer(route).dial()).transport.abort()
        except DialError as error:
            raise start_error(error.failure) from None
        session = AioSession(session_vars=_NO_PROFILE)
        session.register_component("credential_provider", _RouteKeys(route))
        client = session.create_client(
            "sagemaker-runtime",
            region_name=route.region,
            endpoint_url=route.address.origin + route.address.path,
            verify=True,  # the route has chosen what to trust
            config=_config(),
        )
        self._client = await self._stack.enter_async_context(client)
        self._client.meta.events.register("before-sign", add_extra_headers)
        self._parameters = {
            stream: _parameters_by_header(self._client, stream) for stream in (False, True)
        }
        follower = asyncio.create_task(route.follow_keys(lambda keys: None, listener.halt))
        self._stack.push_async_callback(cancel_all, [follower])

    async def close(self) -> None:
        await super().close()
        await self._stack.aclose()

    async def attempt(self, call: Call) -> Failure | None:
        kind, body, model = self._plan.resolve(call.pick)
        arguments = {"EndpointName": self._endpoint, "Body": body_of(call, kind, body)}
        attempt = Attempt(call, self.listener, self._route, self._reconnect_backoff)
        for name, value in headers_of(self._plan, kind, body, model).items():
            if parameter := self._parameters[kind.stream].get(name.lower()):
                arguments[parameter] = value
            else:
                attempt.extra_headers[name] = value
        current_attempt.set(attempt)
        try:
            failure = await self._exchange(attempt, kind, arguments)
        finally:
            # aiohttp closes politely, which never ends if the server has stopped reading.
            if attempt.transport and (not call.end or attempt.transport.is_closing()):
                attempt.transport.abort()
        if call.first_byte:
            self._reconnect_backoff.clear()
        elif attempt.connecting_since:
            self._reconnect_backoff.add()
        return failure

    async def _exchange(
        self, attempt: Attempt, kind: RequestKind, arguments: dict[str, Any]
    ) -> Failure | None:
        client = self._client
        invoke = (
            client.invoke_endpoint_with_response_stream if kind.stream else client.invoke_endpoint
        )
        try:
            await invoke(**arguments)
        except Answered as answered:
            [answer] = answered.args
        if not isinstance(answer, aiohttp.ClientResponse):
            return describe(answer, attempt)
        async with answer:
            return await read(answer, kind, attempt)


def _config() -> AioConfig:
    """The defaults (ten connections, five attempts, its own timeouts) would falsify a run."""
    return AioConfig(
        max_pool_connections=0,
        retries={"total_max_attempts": 1},
        parameter_validation=False,
        defaults_mode="legacy",
        use_fips_endpoint=False,
        use_dualstack_endpoint=False,
        proxies={},
        http_session_cls=TimedSession,
    )


def _parameters_by_header(client: Any, stream: bool) -> dict[str, str]:
    operation = "InvokeEndpointWithResponseStream" if stream else "InvokeEndpoint"
    members = client.meta.service_model.operation_model(operation).input_shape.members
    return {
        shape.serialization["name"].lower(): parameter
        for parameter, shape in members.items()
        if shape.serialization.get("location") == "header"
    }


class _RouteKeys(AioCredentials):  # type: ignore[misc]
    """Both the credential provider and its credentials: always the route's newest keys."""

    def __init__(self, route: Route) -> None:
        super().__init__("", "")
        self._route = route

    async def load_credentials(self) -> "_RouteKeys":
        return self

    async def get_frozen_credentials(self) -> Any:
        keys = self._route.keys
        return keys and ReadOnlyCredentials(keys.access_key, keys.secret_key, keys.token)
