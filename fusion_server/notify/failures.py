"""Why a delivery failed, in sentences that never hold an address."""

import socket
import ssl

TIMEOUT_S = 10.0

_NOT_NOW = (408, 429, 502, 503, 504)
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


def answered(status: int, retry_after_s: float = 0.0) -> DeliveryError:
    """The failure that an HTTP status stands for."""
    redirect = " Redirects are not followed: give the final address." * (status // 100 == 3)
    return DeliveryError(
        f"It answered with status {status}.{redirect}",
        refused=status not in _NOT_NOW,
        retry_after_s=retry_after_s,
    )


def unreachable(error: BaseException) -> DeliveryError:
    """Libraries' own texts may quote the address, so only the kind of failure is used."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return DeliveryError(_CERTIFICATE_FAULTS.get(cause.verify_code, _UNTRUSTED))
        if isinstance(cause, TimeoutError):
            return DeliveryError("It did not answer in time.")
        if isinstance(cause, ssl.SSLError):
            return DeliveryError("The TLS handshake failed. Check that its port speaks TLS.")
        if isinstance(cause, socket.gaierror):
            return DeliveryError("Its host name is not known. Check the address.")
        if isinstance(cause, ConnectionRefusedError):
            return DeliveryError("It refused the connection. Check that it runs, and its port.")
        if code := getattr(cause, "smtp_code", None):
            reason = f"The mail server answered {code:d}. Check the login and the addresses."
            return DeliveryError(reason, refused=code >= 500)
        if isinstance(cause, ExceptionGroup):  # One error for each of the host's addresses.
            cause = cause.exceptions[-1]
        else:
            cause = cause.__cause__ or cause.__context__
    return DeliveryError("The connection failed. Check its address and the network.")
