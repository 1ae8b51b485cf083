import asyncio

import pytest

from asyncbench.simulator.process import SimulatorProcess


@pytest.fixture(scope="session")
def simulator():
    """One child for every test that only talks to it. Each such test resets it first."""
    process = asyncio.run(SimulatorProcess().__aenter__())
    yield process
    asyncio.run(process.__aexit__())
