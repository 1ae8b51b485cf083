"""The settings that say whose credentials sign a call to AWS, and how AWS is reached."""

import re
from dataclasses import dataclass, field
from typing import Self

from asyncbench.core.plan import PlannedTarget, TemporaryKeys

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


@dataclass(frozen=True)
class Access:
    """Which account and region, and how to reach them. `runtime_url` is for invocations only."""

    region: str | None = None
    profile: str | None = None
    runtime_url: str | None = field(default=None, repr=False)
    verify: bool = True
    ca_bundle: str | None = None
    ca_pem: bytes | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)
    mfa_keys: TemporaryKeys | None = field(default=None, repr=False)

    @classmethod
    def to(cls, target: PlannedTarget) -> Self:
        return cls(
            region=target.region,
            profile=target.profile,
            runtime_url=target.endpoint_url,
            verify=target.verify,
            ca_bundle=target.ca_bundle,
            ca_pem=target.ca_pem,
            proxy=target.proxy,
            mfa_keys=target.mfa_keys,
        )


def error_text(error: BaseException) -> str:
    """An error's message, without the login of any address in it."""
    return _URL_LOGIN.sub("***@", str(error).strip().rstrip(".")) or type(error).__name__
