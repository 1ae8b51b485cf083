"""Loads and unloads a container's models through SageMaker's multi-model API."""

import asyncio
import hashlib
import re
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from asyncbench.core.plan import MODEL_MARK
from asyncbench.simulator import faults
from asyncbench.simulator.container.client import ContainerClient, ContainerError
from asyncbench.simulator.counts import Counts

_LOAD_SECONDS = 360
_UNLOAD_SECONDS = 60
_RETRY_SECONDS = 0.1
_ALREADY_LOADED, _OUT_OF_MEMORY = 409, 507
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


class _Model:
    """A model that is loaded, or on its way."""

    loading: asyncio.Task[ContainerError | None]

    def __init__(self, target_model: str) -> None:
        self.target_model = target_model
        # The name stands in a path, so one with a folder in it is replaced, as SageMaker does.
        is_plain = _PLAIN_NAME.fullmatch(target_model)
        digest = hashlib.sha256(target_model.encode(errors="replace")).hexdigest()
        self.name = target_model if is_plain else digest[:32]
        self.calls = 0
        self.is_idle = asyncio.Event()

    @property
    def is_loaded(self) -> bool:
        return self.loading.done() and self.loading.result() is None


class ContainerModels:
    """Keeps at most `size` models in the container. It makes room before each load."""

    def __init__(self, client: ContainerClient, folder: str, size: int, counts: Counts) -> None:
        self._client, self._folder, self._size, self._counts = client, folder, size, counts
        self._held: OrderedDict[str, _Model] = OrderedDict()  # the least recently used first
        self._unloading: dict[str, asyncio.Task[None]] = {}
        self._loads_under_way = 0

    @asynccontextmanager
    async def using(self, target_model: str, wait_seconds: float) -> AsyncIterator[str]:
        """The container's name for a model, which stays loaded until the block ends."""
        model = self._held.get(target_model) or self._start_loading(target_model)
        self._held.move_to_end(target_model)
        model.calls += 1
        model.is_idle.clear()
        try:
            if not model.loading.done():
                await asyncio.wait([model.loading], timeout=wait_seconds)
            if not model.loading.done():
                raise faults.not_ready(target_model)
            if failure := model.loading.result():
                raise ContainerError(failure.status, failure.message)
            yield model.name
        except ContainerError as error:
            if error.status == 404 and self._held.get(target_model) is model:
                self._start_unloading(model)  # the container may have restarted, so start afresh
            raise
        finally:
            model.calls -= 1
            if not model.calls:
                model.is_idle.set()

    async def unload_all(self) -> None:
        for model in list(self._held.values()):
            self._start_unloading(model)
        await asyncio.gather(*self._unloading.values())

    def _start_loading(self, target_model: str) -> _Model:
        earlier = [self._unloading[target_model]] if target_model in self._unloading else []
        if len(self._held) >= self._size:
            earlier.append(self._start_unloading(next(iter(self._held.values()))))
        self._held[target_model] = model = _Model(target_model)
        model.loading = asyncio.create_task(self._load(model, earlier))
        self._counts.loads += 1
        return model

    async def _load(
        self, model: _Model, earlier: list[asyncio.Task[None]]
    ) -> ContainerError | None:
        await asyncio.gather(*earlier)
        give_up_at = asyncio.get_running_loop().time() + _LOAD_SECONDS
        while failure := await self._ask_to_load(model):
            has_time = asyncio.get_running_loop().time() < give_up_at
            if not (failure.status == _OUT_OF_MEMORY and has_time and await self._make_room()):
                self._forget(model)
                break
        return failure

    async def _ask_to_load(self, model: _Model) -> ContainerError | None:
        folder = self._folder.replace(MODEL_MARK, model.target_model)
        wanted = {"model_name": model.name, "url": folder}
        headers = {"Content-Type": "application/json"}
        self._loads_under_way += 1
        try:
            async with self._client.call("POST", "/models", _LOAD_SECONDS, headers, json=wanted):
                return None
        except ContainerError as error:
            if error.status == _ALREADY_LOADED:
                return None
            return ContainerError(error.status, f"Could not load {folder}: {error.message}")
        finally:
            self._loads_under_way -= 1

    async def _make_room(self) -> bool:
        """Unloads a model, or waits for one that can be. False if the container holds none."""
        if oldest := next((each for each in self._held.values() if each.is_loaded), None):
            await self._start_unloading(oldest)
        elif self._loads_under_way or self._unloading:
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            return False
        return True

    def _start_unloading(self, model: _Model) -> asyncio.Task[None]:
        self._forget(model)
        self._unloading[model.target_model] = task = asyncio.create_task(self._unload(model))
        return task

    async def _unload(self, model: _Model) -> None:
        await model.loading
        await model.is_idle.wait()
        if model.is_loaded:
            self._counts.evictions += 1
            with suppress(ContainerError):  # the next load shows whether there is room
                async with self._client.call(
                    "DELETE", f"/models/{model.name}", _UNLOAD_SECONDS, {}
                ):
                    pass
        if self._unloading.get(model.target_model) is asyncio.current_task():
            del self._unloading[model.target_model]

    def _forget(self, model: _Model) -> None:
        if self._held.get(model.target_model) is model:
            del self._held[model.target_model]
