"""Makes botocore's sessions: one that finds credentials, and one that is handed them.

It imports botocore, which is slow, so other modules import it only once AWS is needed.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from aiobotocore import credentials as providers
from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError
from botocore.httpsession import get_cert_path
from botocore.session import Session

from asyncbench.core.errors import StartError
from asyncbench.transports.aws.access import Access, error_text
from asyncbench.wire.sigv4 import Credentials

# aiobotocore logs each failed renewal with a traceback, which Python prints if nobody listens.
logging.getLogger("aiobotocore").addHandler(logging.NullHandler())


class RuntimeAddress(NamedTuple):
    """Where invocations go, and the settings of the profile that chose it."""

    profile: str
    region: str
    url: str
    ca_bundle: str | None


class GivenCredentials(providers.AioCredentials):  # type: ignore[misc]
    """A credential provider, and its credentials, that give whatever `newest` returns."""

    def __init__(self, newest: Callable[[], Credentials | None]) -> None:
        super().__init__("", "")
        self._newest = newest

    async def load_credentials(self) -> Self:
        return self

    async def get_frozen_credentials(self) -> Any:
        newest = self._newest()
        return newest and ReadOnlyCredentials(newest.access_key, newest.secret_key, newest.token)


def runtime_address(access: Access) -> RuntimeAddress:
    """The address that boto3 would invoke. It blocks, and raises StartError."""
    session = Session(profile=access.profile)
    _set_region(session, access)
    unused = {"aws_access_key_id": "-", "aws_secret_access_key": "-", "verify": True}
    try:
        client = session.create_client(
            "sagemaker-runtime", endpoint_url=access.runtime_url, **unused
        )
    except Exception as error:
        raise StartError(
            f"Cannot work out SageMaker's address: {error_text(error)}. Check the region, "
            "target.endpoint_url and AWS_ENDPOINT_URL."
        ) from None
    return RuntimeAddress(
        session.profile or "default",
        client.meta.region_name,
        client.meta.endpoint_url,
        session.get_config_variable("ca_bundle"),
    )


def aws_session(access: Access) -> Any:
    """A session whose every client has this region, proxy and trust. Raises StartError."""
    session = AioSession(profile=access.profile)
    _set_region(session, access)
    if access.ca_bundle or not access.verify:
        session.set_config_variable("ca_bundle", access.verify and access.ca_bundle)
    config = AioConfig(
        retries={"mode": "standard", "total_max_attempts": 3},
        connect_timeout=10,
        read_timeout=30,
        proxies={"http": access.proxy, "https": access.proxy} if access.proxy else None,
    )
    session.set_default_client_config(config)
    return session


def usual_certificates(profile: str | None) -> bytes:
    """The certificates that botocore trusts when the spec names none."""
    named = Session(profile=profile).get_config_variable("ca_bundle")
    bundle = Path(named or os.environ.get("REQUESTS_CA_BUNDLE", ""))
    return (bundle if bundle.is_file() else Path(get_cert_path(True))).read_bytes()


def ask_for_mfa_with(session: Any, prompter: Callable[[str], str]) -> None:
    """Replaces the session's provider of assumed roles, which takes a prompter only when made."""
    chain = session.get_component("credential_provider")
    usual = chain.get_provider("assume-role")
    sources = [providers.AioEnvProvider(), *map(chain.get_provider, ("container-role", "iam-role"))]
    chain.providers[chain.providers.index(usual)] = providers.AioAssumeRoleProvider(
        load_config=lambda: session.full_config,
        client_creator=session.create_client,
        cache={},
        profile_name=session.profile or "default",
        prompter=prompter,
        credential_sourcer=providers.AioCanonicalNameCredentialSourcer(sources),
        profile_provider_builder=providers.AioProfileProviderBuilder(session, cache={}),
    )


def _set_region(session: Any, access: Access) -> None:
    try:
        session.get_scoped_config()
        profiles_region = session.get_config_variable("region")
    except BotoCoreError as error:
        raise StartError(
            f"{error_text(error)}. Check target.profile, AWS_PROFILE and the AWS config files."
        ) from None
    if not (region := access.region or os.environ.get("AWS_REGION") or profiles_region):
        raise StartError("No AWS region is set. Set target.region, or AWS_REGION.")
    session.set_config_variable("region", region)
