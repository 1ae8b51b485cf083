import logging

import botocore.loaders
import botocore.session
import moto.backends
import pytest
from moto.server import ThreadedMotoServer

from asyncbench.sagemaker import polling
from asyncbench.simulator.process import SimulatorProcess
from asyncbench.simulator.settings import Settings
from tests.sagemaker.account import Account
from tests.sagemaker.commands import end_launched
from tests.sagemaker.fake_aws import FakeAws

LOADER = botocore.loaders.create_loader()
MOTO_SERVICES = list(moto.backends.list_of_moto_modules())


@pytest.fixture(scope="session")
def moto_url():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(autouse=True)
def quick_and_contained(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    # Each session would otherwise parse the service models again.
    monkeypatch.setattr(botocore.session, "create_loader", lambda *_: LOADER)
    # And moto would list its own folders for every request.
    monkeypatch.setattr(moto.backends, "list_of_moto_modules", lambda: MOTO_SERVICES)
    monkeypatch.setattr(polling, "ATTEMPTS", 1)
    monkeypatch.setattr(polling, "FIRST_POLL_S", 0.002)
    monkeypatch.setattr(polling, "VISIBLE_S", 0.02)
    monkeypatch.setattr(polling, "LOOK_UP_S", 60)


@pytest.fixture
def account(moto_url, quick_and_contained):
    return Account(moto_url)


@pytest.fixture
async def fake(account, moto_url, monkeypatch):
    async with FakeAws(moto_url) as fake:
        monkeypatch.setenv("AWS_ENDPOINT_URL", fake.url)
        yield fake
        await end_launched()
    assert not fake.invalid


@pytest.fixture
async def runtime(fake, monkeypatch):
    """The fake, with the simulator serving its endpoints."""
    async with SimulatorProcess(Settings(latency=(0.005, 0.005), load_time=0.01)) as simulator:
        fake.simulator = simulator
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", simulator.keys[0])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", simulator.keys[1])
        yield fake
