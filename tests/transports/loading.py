"""Loads a test's server through the library, and reads the result."""

import asyncio
from dataclasses import dataclass

import asyncbench
from asyncbench.core.aio import new_loop
from tests.support.server import Server


@dataclass
class Client:
    """Calling it runs a spec: `stage` is the one stage, and the keywords are further tables."""

    transport: str
    loop: str
    ca_bundle: str
    signed: bool

    def tables(self, url, stage, *, signed=None, target=(), **tables):
        signed = self.signed if signed is None else signed
        where = {"endpoint": "demo", "endpoint_url": url, "transport": self.transport}
        where = (where if signed else {"url": url}) | {"ca_bundle": self.ca_bundle} | dict(target)
        return {
            "target": {key: value for key, value in where.items() if value is not None},
            "request": {"body": "hello"},
            "stage": stage if isinstance(stage, list) else [stage],
            **tables,
            "load": {"timeout": "20s", **tables.get("load", {})},
        }

    def __call__(self, url, stage, **tables):
        spec, logged = asyncbench.Spec.from_dict(self.tables(url, stage, **tables)), []
        factory = asyncio.new_event_loop if self.loop == "asyncio" else new_loop
        with asyncio.Runner(loop_factory=factory) as runner:
            runner.get_loop().set_exception_handler(lambda loop, context: logged.append(context))
            result = runner.run(asyncbench.run_async(spec))
            assert not asyncio.all_tasks(runner.get_loop())
        assert not logged
        return result


def in_turn(count):
    return {"users": 1, "requests": count}


def one_by_one(*scripts):
    """Request k gets script k, and those after the last get a plain 200."""

    def script(exchange):
        if exchange.index < len(scripts):
            scripts[exchange.index](exchange)
        else:
            exchange.reply()

    return script


def raw(data, *, then=None):
    """`then` is "close", "reset" or "sleep"."""

    def script(exchange):
        exchange.send(data)
        if then:
            getattr(exchange, then)()

    return script


def closing(exchange):
    exchange.reply(headers={"Connection": "close"})
    exchange.close()


def can_listen_on(host):
    try:
        with Server(host=host):
            return True
    except OSError:
        return False
