"""Classifies network failures by phase, the same way for every transport."""

import errno
import os
import socket
import ssl

from asyncbench.core.call import Failure
from asyncbench.core.errors import StartError
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND
from asyncbench.wire.failures import PROXY_ADVICE

_ADVICE = {
    "dns": "Check the host name, the region and the network.",
    "connect": "Check that the target is up, and that its address and port are right.",
    "proxy": PROXY_ADVICE,
    "tls": "Check that the target speaks TLS on that port.",
    "descriptors": "Raise the limit on open files (ulimit -n).",
}
_OTHER_HOST = "Use a host name that the certificate lists, or set target.verify = false."
_UNKNOWN_CA = "If it comes from a private CA, set target.ca_bundle or AWS_CA_BUNDLE."
_CERTIFICATE_ADVICE = {  # by OpenSSL's verify code
    9: "Check this machine's clock.",  # not yet valid
    10: "Check this machine's clock, or have the certificate renewed.",  # expired
    62: _OTHER_HOST,  # host name mismatch
    64: _OTHER_HOST,  # IP address mismatch
}
# A close this soon after a request, plus the round trips of a set-up, may have crossed it.
RACE_WINDOW_NS = 50 * MILLISECOND


def connection_failure(code: str, message: str) -> Failure:
    return Failure(Outcome.CONNECTION_ERROR, None, code, message)


CLOSED = connection_failure("closed", "The connection was closed before the reply had ended")
RESET = connection_failure("reset", "The connection was reset before the reply had ended")
STALE = connection_failure(
    "stale_connection", "A kept-alive connection was closed just as the request was sent on it"
)
QUEUED = Failure(Outcome.DROPPED, None, "queued", "It timed out in the generator's own queue")


def dial_failure(error: OSError, where: str, *, has_worked: bool, proxied: bool) -> Failure:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return Failure(Outcome.DROPPED, None, "descriptors", "No file descriptor was free")
    if has_worked and error.errno in (errno.EADDRNOTAVAIL, errno.EADDRINUSE):
        return Failure(Outcome.DROPPED, None, "ports", "No local port was free")
    if isinstance(error, ssl.SSLCertVerificationError):
        message = f"The certificate of {where} is not trusted: {error.verify_message}"
        return connection_failure("tls", message)
    if isinstance(error, ssl.SSLError):
        return connection_failure("tls", f"TLS with {where} failed: {error.reason or error}")
    code = "proxy" if proxied else "dns" if isinstance(error, socket.gaierror) else "connect"
    return connection_failure(code, f"Cannot connect to {where}: {_cause(error)}")


def _cause(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if error.errno and (error.strerror or "").startswith("Connect call failed"):
        return os.strerror(error.errno)  # asyncio's own words leave the cause out
    return error.strerror or str(error) or "it closed the connection"


def tunnel_failure(proxy: str, status: int | None) -> Failure:
    answer = f"status {status}" if status else "something other than HTTP"
    hint = ", so it wants another user name or password" if status == 407 else ""
    return connection_failure("proxy", f"The proxy {proxy} answered CONNECT with {answer}{hint}")


class DialError(Exception):
    """A connection could not be opened. It is raised from the OSError, if there was one."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure

    def as_start_error(self) -> StartError:
        advice = _ADVICE.get(self.failure.code or "", "")
        if isinstance(self.__cause__, ssl.SSLCertVerificationError):
            advice = _CERTIFICATE_ADVICE.get(self.__cause__.verify_code, _UNKNOWN_CA)
        return StartError(f"{self.failure.message.rstrip('.')}. {advice}".strip())
