"""Two servers that do no work, and so show what a round trip costs at the least."""

import socket
import sys
from contextlib import AbstractContextManager, suppress

from benchmarks.wire.lean import PATH, fill
from benchmarks.wire.processes import HOST, serving


def bare_socket(request_bytes: int, reply_bytes: int) -> AbstractContextManager[int]:
    return serving(sys.executable, "-m", __name__, "bare", request_bytes, reply_bytes)


def empty_route() -> AbstractContextManager[int]:
    return serving(sys.executable, "-m", __name__, "empty")


def _serve_bare(request_bytes: int, reply_bytes: int, port: int) -> None:
    request = memoryview(bytearray(request_bytes))
    # Not zeros, which the kernel would read from one shared page.
    reply = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % reply_bytes + b"\1" * reply_bytes
    with socket.create_server((HOST, port)) as listener:
        while True:
            with listener.accept()[0] as connection, suppress(ConnectionError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while True:
                    fill(connection, request)
                    connection.sendall(reply)


def _serve_empty(port: int) -> None:
    import uvicorn
    from fastapi import FastAPI, Response

    app = FastAPI()

    @app.post(PATH)
    async def nothing() -> Response:
        return Response()

    uvicorn.run(app, host=HOST, port=port, log_level="error", timeout_keep_alive=600)


if __name__ == "__main__":
    {"bare": _serve_bare, "empty": _serve_empty}[sys.argv[1]](*map(int, sys.argv[2:]))
