"""A script that makes a Server an HTTP proxy, for one other Server only."""

import base64
import select
import socket


def proxy_to(target, login=None):
    """Whatever host is asked for, it connects to `target`."""
    wanted = login and f"Basic {base64.b64encode(login.encode()).decode()}"

    def script(exchange):
        if exchange.headers.get("proxy-authorization") != wanted:
            # A careless proxy repeats what it was given.
            exchange.reply(407, f"Refused {exchange.headers.get('proxy-authorization')}".encode())
            return
        exchange.close()
        with socket.create_connection((target.host, target.port)) as upstream:
            if exchange.method == "CONNECT":
                exchange.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                upstream.sendall(_forwarded(exchange))
            _relay(exchange.socket, upstream)

    return script


def _forwarded(exchange):
    headers = exchange.headers | {"connection": "close"}
    headers.pop("proxy-authorization", None)
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    path = exchange.path.split("/", 3)[3]
    return f"{exchange.method} /{path} HTTP/1.1\r\n{lines}\r\n".encode() + exchange.body


def _relay(client, upstream):
    while True:
        for source in select.select([client, upstream], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (upstream if source is client else client).sendall(data)
