"""The [target] table."""

from typing import (
    TYPE_CHECKING,
    Annotated,
    Literal,
    TypedDict,
    Unpack,
)

from pydantic import BeforeValidator, StrictBool

from asyncbench.spec import fields
from asyncbench.spec.fields import matching
from asyncbench.spec.sections.base import NestedTable, StrPath, key

TransportName = Literal["native", "aiobotocore"]
ENDPOINT_ONLY = (
    "region",
    "profile",
    "endpoint_url",
    "variant",
    "inference_component",
    "container",
    "transport",
)

_region = matching(r"[a-z0-9]+(-[a-z0-9]+)*", "must be an AWS region", 'write it like "us-east-1"')
_Region = Annotated[str, BeforeValidator(_region)]


class TargetDict(TypedDict, total=False):
    endpoint: str | None
    url: str | None
    region: str | None
    profile: str | None
    endpoint_url: str | None
    variant: str | None
    inference_component: str | None
    container: str | None
    transport: TransportName | None
    ca_bundle: StrPath | None
    verify: bool | None
    proxy: str | None
    keep_alive: bool | None


class Target(NestedTable):
    """Where requests go: a SageMaker endpoint, or an HTTP address."""

    _location = ("target",)

    endpoint: fields.ResourceName | None = key("A SageMaker endpoint's name.")
    url: fields.HttpAddress | None = key("An HTTP or HTTPS address to call.", repr=False)
    region: _Region | None = key("The endpoint's region; by default, what boto3 would use.")
    profile: fields.OneLine | None = key("The AWS profile whose keys sign requests.")
    endpoint_url: fields.HttpAddress | None = key("The SageMaker runtime's address.", repr=False)
    variant: fields.ResourceName | None = key("The production variant to call.")
    inference_component: fields.ResourceName | None = key("The inference component to call.")
    container: fields.ResourceName | None = key("The container to call, if there are several.")
    transport: TransportName = key("The client that calls the endpoint.", "native")
    ca_bundle: fields.FilePath | None = key("A file of certificates to trust.")
    verify: StrictBool = key("Whether to check the server's certificate.", True)
    proxy: fields.ProxyAddress | None = key("A proxy's address.", repr=False)
    keep_alive: StrictBool | None = key("If false, each request opens a connection.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[TargetDict]) -> None: ...
