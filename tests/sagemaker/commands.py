"""Runs the real command while this process's loop goes on serving the fake."""

import asyncio
from subprocess import DEVNULL, PIPE, CompletedProcess

from asyncbench.reports.render.spec_text import as_toml
from tests.support.cli import COMMAND

LAUNCHED = []


async def launch(*arguments, stdin=DEVNULL):
    words = [*COMMAND, *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(*words, stdin=stdin, stdout=PIPE, stderr=PIPE)
    LAUNCHED.append(process)
    return process


async def end_launched():
    while LAUNCHED:
        if (process := LAUNCHED.pop()).returncode is None:
            process.kill()
            await process.wait()


async def finish(process, code=0):
    out, err = (stream.decode() for stream in await process.communicate())
    assert process.returncode == code, out + err
    return CompletedProcess((), code, out, err)


async def until_call(fake, operation, process):
    while operation not in fake.calls:
        assert process.returncode is None, await process.communicate()
        await asyncio.sleep(0.02)


async def command(*arguments, code=0):
    return await finish(await launch(*arguments), code)


def write_spec(path, spec):
    path.write_text(as_toml(spec.to_dict()), encoding="utf-8")
    return path
