import socket
from functools import cache

import botocore.session
import pytest

from asyncbench.transports import resolver
from tests.support.server import ca_bundle
from tests.transports.loading import Client

NATIVE = ["native-uvloop", "native-asyncio"]
_shared_loader = cache(botocore.session.create_loader)


@pytest.fixture(autouse=True)
def service_models_are_read_once(monkeypatch):
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)


@pytest.fixture
def name_server(monkeypatch):
    """`answer` gives the addresses of target.test. No other name is looked up anywhere."""
    real = socket.getaddrinfo

    def getaddrinfo(host, port, *arguments, **options):
        hosts = getaddrinfo.answer() if host == "target.test" else [host]
        options["flags"] = socket.AI_NUMERICHOST
        return [entry for each in hosts for entry in real(each, port, *arguments[:3], **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(resolver, "_FRESH_S", 0.1)
    return getaddrinfo


def client_fixture(*kinds):
    @pytest.fixture(params=kinds)
    def fixture(request, tmp_path):
        transport, loop = request.param.split("-")
        # A signed run is slower to start, so a module whose subject is the socket may do without.
        signed = transport == "aiobotocore" or getattr(request.module, "SIGNED", True)
        return Client(transport, loop, ca_bundle(tmp_path), signed)

    return fixture


every = client_fixture(*NATIVE, "aiobotocore-uvloop", "aiobotocore-asyncio")
client = client_fixture(*NATIVE, "aiobotocore-asyncio")
either = client_fixture("native-uvloop", "aiobotocore-asyncio")
native = client_fixture(*NATIVE)
default = client_fixture("native-uvloop")
