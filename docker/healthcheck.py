"""The image's health check. It follows GRADWIRE_PORT and GRADWIRE_TLS_CERT, and sees no flags."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

TIMEOUT_SECONDS = 5


def connect() -> HTTPConnection:
    named = os.environ.get("GRADWIRE_PORT", "")
    port = int(named) if named.isdecimal() else 8000
    if not os.environ.get("GRADWIRE_TLS_CERT"):
        return HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    # The certificate names the public host, and nothing secret is sent.
    context = ssl.create_default_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS, context=context)


def main() -> None:
    try:
        connection = connect()
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(f"/healthz answered {response.status}: {response.read().decode()}")
    except (OSError, HTTPException) as error:
        sys.exit(f"/healthz did not answer: {error}")


if __name__ == "__main__":
    main()
