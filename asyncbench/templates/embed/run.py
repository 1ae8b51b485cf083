"""Drives another client, here aiohttp's, with asyncbench's schedule, statistics and verdict."""

import asyncio
import sys
from pathlib import Path

from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

import asyncbench


async def predict(request: web.Request) -> web.Response:
    """Stands in for your service, on loopback."""
    await asyncio.sleep(0.01)
    return web.json_response({"size": len(await request.read())})


async def main() -> int:
    spec = asyncbench.load_spec(Path(__file__).with_name("spec.toml"))
    app = web.Application()
    app.router.add_post("/{model}", predict)

    async with TestServer(app) as server, ClientSession(server.make_url("/")) as client:

        async def send(request: asyncbench.Request) -> asyncbench.Reply:
            async with client.post(f"/{request.model}", data=request.body) as response:
                size = len(await response.read())
            outcome = "ok" if response.ok else "http_error"
            return asyncbench.Reply(outcome=outcome, status=response.status, bytes_received=size)

        result = await asyncbench.run_async(spec, send=send)

    print(asyncbench.render(result, "text"))
    return 0 if result.verdict.status == "passed" else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
