"""The first process of the lab's namespaces: it serves the load, and everything ends when it does.

For each line on stdin it prints the requests since the last, as [time, access key, body's digest].
"""

import asyncio
import hashlib
import json
import logging
import re
import signal
import ssl
import subprocess
import sys
import time

from aiohttp import web

SEEN = []


async def answer(request):
    arrived = time.time()
    key = re.search(r"Credential=([^/]+)", request.headers.get("Authorization", ""))
    key = key and key[1]
    SEEN.append([arrived, key, hashlib.sha256(await request.read()).hexdigest()])
    if request.path == "/v1/chat/completions":
        words = (await request.json())["messages"][0]["content"].split()
        usage = {"prompt_tokens": 10 + 2 * len(words), "completion_tokens": 1}
        return web.json_response({"usage": usage})
    if key == "far":
        await asyncio.sleep(0.5)
    return web.Response(text="ok", status=500 if request.path == "/broken" else 200)


async def swallow(request):
    return web.Response()


async def serve(certificate):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate)
    loop = asyncio.get_running_loop()
    for handler, port, context in (
        (answer, 8000, None),
        (answer, 8443, tls),
        (swallow, 8009, None),
    ):
        await loop.create_server(web.Server(handler), "127.0.0.1", port, ssl=context)
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(SEEN), flush=True)
        SEEN.clear()


if __name__ == "__main__":
    logging.disable()  # some tests greet it in HTTP/2
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    signal.signal(
        signal.SIGCHLD, signal.SIG_IGN
    )  # orphans come to this process, and must not linger
    asyncio.run(serve(sys.argv[1]))
