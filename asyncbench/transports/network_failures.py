"""Names a network failure by its phase, the same way for every transport."""

import errno
import socket
import ssl

from asyncbench.core.call import Failure
from asyncbench.core.errors import StartError
from asyncbench.core.request import Outcome

_ADVICE = {
    "dns": "Check the host name, the region and the network.",
    "connect": "Check that the target is up, and that its address and port are right.",
    "proxy": "Check target.proxy, HTTPS_PROXY and HTTP_PROXY, or exempt the host in NO_PROXY.",
    "certificate": "If it comes from a private CA, set target.ca_bundle or AWS_CA_BUNDLE.",
    "tls": "Check that the target speaks TLS on that port.",
    "descriptors": "Raise the limit on open files (ulimit -n).",
}


def connection_failure(code: str, message: str) -> Failure:
    return Failure(Outcome.CONNECTION_ERROR, None, code, message)


CLOSED = connection_failure("closed", "The connection was closed before the reply had ended")
RESET = connection_failure("reset", "The connection was reset before the reply had ended")
STALE = connection_failure(
    "stale_connection", "A kept-alive connection was closed just as the request was sent on it"
)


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
    cause = "no answer" if isinstance(error, TimeoutError) else error.strerror or str(error)
    return connection_failure(code, f"Cannot connect to {where}: {cause}")


def start_error(failure: Failure) -> StartError:
    topic = "certificate" if "certificate" in failure.message else failure.code or ""
    return StartError(f"{failure.message.rstrip('.')}. {_ADVICE.get(topic, '')}".strip())
