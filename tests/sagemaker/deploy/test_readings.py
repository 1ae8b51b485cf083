import asyncio
from types import SimpleNamespace

from asyncbench.core.errors import StartError
from asyncbench.sagemaker.deploy.gpu import StageReadings
from tests.sagemaker.account import notebook_spec
from tests.support.plans import plan


async def test_each_stage_is_read_once_while_its_load_is_still_on():
    stages = [
        {"users": 1, "duration": 10},
        {"users": 2, "requests": 9},
        {"users": 3, "duration": 10},
    ]
    metadata = plan(notebook_spec(stage=stages, warmup={"duration": 5})).metadata
    now = 0

    async def read():
        if now > 25:
            raise StartError("The model is gone.")
        return {"at_s": now}

    readings = StageReadings(read)
    for now in range(1, 31):
        progress = SimpleNamespace(
            metadata=metadata,
            phase_starts_s=[start for start in (0, 5, 15, 20) if start < now],
            row=SimpleNamespace(t_s=now - 1),
            detail=SimpleNamespace(duration_s=1),
            draining=False,
        )
        readings.interval(SimpleNamespace(_progress=progress))
        await asyncio.sleep(0)
    rows, [note] = await readings.finish(["timed", "counted", "last"])
    assert rows == [{"name": "timed", "at_s": 14}, {"name": "counted", "at_s": 21}]
    assert "after last. The model is gone." in note.message
