"""A scripted HTTP/1.1 server on raw loopback sockets, with a log of its own.

    def script(exchange):
        exchange.sleep(3 if exchange.index % 5 == 4 else 0.005)
        exchange.reply(200, b"hello")

    with Server(script) as server:
        ...  # load server.url, then read server.log

Each connection has a thread, so a script may block. It shares no code with the client.
"""

import json
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from functools import cache

import trustme


class Exchange:
    """One request as it arrived, and the means to answer it.

    `index` and `connection` count from 0. `at` is `time.monotonic()` when the head had arrived.
    `headers` has lower-case names.
    """

    def __init__(self, server, peer, reader, connection, head):
        self.at = time.monotonic()
        self.index, self.connection, self.head, self.body = None, connection, head, b""
        first_line, *lines = head.decode().split("\r\n")[:-2]
        self.method, self.path, _ = first_line.split(" ")
        pairs = (line.split(":", 1) for line in lines)
        self.headers = {name.lower(): value.strip() for name, value in pairs}
        self.length = int(self.headers.get("content-length", 0))
        self.is_resumed = getattr(peer, "session_reused", False)
        self.is_closed = False
        self.socket, self._server, self._reader = peer, server, reader

    def read(self, size):
        """More of the body, on a server made with `read_body=False`."""
        return self._reader.read(size)

    def send(self, data):
        self.socket.sendall(data)

    def send_head(self, status=200, headers=None):
        self.send(_head(status, headers or {}))

    def reply(self, status=200, body=b"ok", headers=None):
        self.send(_head(status, {"Content-Length": len(body), **(headers or {})}) + body)

    def refuse(self, status, code, message=None):
        """An error as AWS writes one."""
        self.reply(status, json.dumps({"message": message}).encode(), {"x-amzn-ErrorType": code})

    def stream(self, parts, gap=0.0, *, end=True):
        """A chunked reply of status 200, with `gap` seconds before each part."""
        self.send_head(200, {"Transfer-Encoding": "chunked"})
        for part in parts:
            self.sleep(gap)
            self.send(b"%x\r\n%b\r\n" % (len(part), part))
        if end:
            self.send(b"0\r\n\r\n")

    def sleep(self, seconds=None):
        """For good, if no time is given. Stopping the server cuts it short."""
        if self._server.stopped.wait(seconds):
            raise ConnectionAbortedError

    def close(self):
        """Closes the connection once the script has returned."""
        self.is_closed = True

    def say_goodbye(self):
        """Sends TLS's close_notify, and waits for no answer."""
        self.socket.setblocking(False)
        with suppress(OSError):
            self.socket.unwrap()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()


def _head(status, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode()


def answer_after(seconds):
    def script(exchange):
        exchange.sleep(seconds)
        exchange.reply()

    return script


class Server:
    """`tls` is a server's SSLContext. `idle` is the seconds after which a quiet socket is closed.

    `log` holds every Exchange in the order of arrival, `connections` counts those accepted, and
    `open_sockets` holds those still open. It can be stopped, and started again on the same port.
    """

    def __init__(
        self,
        script=Exchange.reply,
        *,
        tls=None,
        host="127.0.0.1",
        port=0,
        idle=None,
        read_body=True,
    ):
        self.script, self.host, self.port = script, host, port
        self.log, self.connections, self.open_sockets = [], 0, set()
        self.stopped = threading.Event()
        self._tls, self._idle, self._read_body = tls, idle, read_body
        self._lock = threading.Lock()
        self._threads, self._faults = [], []

    @property
    def url(self):
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *details):
        self.stop()
        if self._faults:
            raise self._faults[0]

    def start(self):
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        listener.settimeout(0.02)
        self.port = listener.getsockname()[1]
        self.stopped.clear()
        self._acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._acceptor.start()

    def stop(self):
        self.stopped.set()
        self._acceptor.join()
        while self._threads:
            for peer in list(self.open_sockets):
                with suppress(OSError):
                    socket.socket.shutdown(peer, socket.SHUT_RDWR)
            self._threads[-1].join(0.05)
            self._threads = [thread for thread in self._threads if thread.is_alive()]

    def _accept(self, listener):
        with listener:
            while not self.stopped.is_set():
                with suppress(TimeoutError, ConnectionError):
                    arguments = (listener.accept()[0], self.connections)
                    self.connections += 1
                    thread = threading.Thread(target=self._serve, args=arguments, daemon=True)
                    thread.start()
                    self._threads.append(thread)

    def _serve(self, peer, connection):
        try:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                peer = self._tls.wrap_socket(peer, server_side=True, do_handshake_on_connect=False)
            self.open_sockets.add(peer)
            if self._tls:
                peer.do_handshake()
            with peer.makefile("rb") as reader:
                while self._answer_one(peer, reader, connection):
                    pass
        except OSError:
            pass  # the client has gone, or the server is stopping
        except Exception as fault:
            self._faults.append(fault)
        finally:
            peer.close()
            self.open_sockets.discard(peer)

    def _answer_one(self, peer, reader, connection):
        peer.settimeout(self._idle)
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if not (line := reader.readline()):
                return False
            head += line
        peer.settimeout(None)
        exchange = Exchange(self, peer, reader, connection, head)
        with self._lock:
            exchange.index = len(self.log)
            self.log.append(exchange)
        if self._read_body:
            exchange.body = exchange.read(exchange.length)
        self.script(exchange)
        return not exchange.is_closed


@cache
def _authority():
    return trustme.CA()


def server_tls(*names):
    """A context for `Server(tls=...)`, with a certificate from the private CA."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _authority().issue_cert(*(names or ("127.0.0.1", "::1", "localhost"))).configure_cert(context)
    return context


def ca_bundle(folder):
    """Writes the private CA's certificate there, and gives the path for `target.ca_bundle`."""
    path = folder / "private-ca.pem"
    _authority().cert_pem.write_to_path(path)
    return str(path)
