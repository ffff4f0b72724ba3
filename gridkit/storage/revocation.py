"""Connecting over HTTPS with a CA's revocation list, if the folder of CAs has one."""

from __future__ import annotations

import ssl
from http.client import HTTPSConnection

from gridkit.base.files import list_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_NO_LIST = 3  # OpenSSL's code for a CA that has none here


def connect(
    host: str, port: int, new_context: Callable[[], ssl.SSLContext], cas: str, seconds: float
) -> HTTPSConnection:
    """`new_context` gives one that trusts the folder `cas`, which may be empty for none."""

    def opened(flags: ssl.VerifyFlags) -> HTTPSConnection:
        context = new_context()
        context.verify_flags |= flags
        connection = HTTPSConnection(host, port, timeout=seconds, context=context)
        connection.connect()
        return connection

    if cas and any(name.endswith(".r0") for name in list_folder(cas)):
        try:
            return opened(ssl.VERIFY_CRL_CHECK_LEAF)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code != _NO_LIST:
                raise
    return opened(ssl.VERIFY_DEFAULT)
