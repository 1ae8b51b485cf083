from functools import cache

import botocore.session
import pytest

from tests.support.server import ca_bundle
from tests.transports.loading import Client

NATIVE = ["native-uvloop", "native-asyncio"]
_shared_loader = cache(botocore.session.create_loader)


@pytest.fixture(autouse=True)
def service_models_are_read_once(monkeypatch):
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)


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
