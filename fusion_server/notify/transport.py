"""What webhooks and MQTT have in common."""

import socket
import ssl
from typing import Protocol

import httpx

from common.config.folder import Site
from common.errors import InputError
from fusion_server.notify.notices import Notice

TIMEOUT_S = 10.0

_UNTRUSTED = (
    "Its TLS certificate is not trusted. For a private one, `certificate` must name a file that "
    "holds it, or the authority that signed it."
)
_OTHER_HOST = "Its TLS certificate names another host. Use the name that the certificate has."
# By OpenSSL's verification code.
_CERTIFICATE_FAULTS = {
    9: "Its TLS certificate is not valid yet. Check this server's clock.",
    10: "Its TLS certificate has expired. Renew it.",
    62: _OTHER_HOST,
    64: _OTHER_HOST,
}


class DeliveryError(Exception):
    """A failed delivery. Its text is for operators, and never holds an address or a password."""

    def __init__(self, reason: str, *, refused: bool = False, retry_after_s: float = 0.0) -> None:
        super().__init__(reason)
        self.refused = refused
        """The receiver is there, and may object to this notice alone."""
        self.retry_after_s = retry_after_s


class Transport(Protocol):
    """A way to send notices, for one thread. It raises DeliveryError or InputError."""

    def send(self, notice: Notice) -> None:
        """Returns once the receiver has confirmed it."""
        ...

    def keep_alive(self) -> bool:
        """Keep a connection alive, if there is one. True if that shows the receiver to be there."""
        ...

    def close(self) -> None: ...


def tls_context(site: Site, certificate: str | None) -> ssl.SSLContext:
    path = site.folder / certificate if certificate else None
    try:
        context = ssl.create_default_context(cafile=path) if path else httpx.create_ssl_context()
    except OSError:
        place = path or "the file in SSL_CERT_FILE"
        raise InputError(f"Cannot read a PEM certificate from {place}. Check it.") from None
    if path:
        # Lets a receiver's own certificate be trusted, whoever signed it.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # From Python 3.13 this is on, and refuses home-made authorities that lack optional extensions.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def unreachable(error: BaseException) -> DeliveryError:
    """Libraries' own texts may quote the address, so only the kind of failure is used."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return DeliveryError(_CERTIFICATE_FAULTS.get(cause.verify_code, _UNTRUSTED))
        if isinstance(cause, TimeoutError | httpx.TimeoutException):
            return DeliveryError(f"It did not answer within {TIMEOUT_S:.0f} s.")
        if isinstance(cause, ssl.SSLError):
            return DeliveryError("The TLS handshake failed. Check that its port speaks TLS.")
        if isinstance(cause, socket.gaierror):
            return DeliveryError("Its host name is not known. Check the address.")
        if isinstance(cause, ConnectionRefusedError):
            return DeliveryError("It refused the connection. Check that it runs, and its port.")
        if isinstance(cause, ExceptionGroup):  # One error for each of the host's addresses.
            cause = cause.exceptions[-1]
        else:
            cause = cause.__cause__ or cause.__context__
    return DeliveryError("The connection failed. Check its address and the network.")
