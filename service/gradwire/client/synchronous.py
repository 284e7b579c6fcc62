"""The blocking client."""

from collections.abc import Mapping
from contextlib import closing
from time import sleep
from typing import Any, Self, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx

from gradwire.client import calls
from gradwire.client.attempts import Attempts
from gradwire.client.bodies import Download
from gradwire.client.function import Subject
from gradwire.client.remote import RemoteClient
from gradwire.client.transport import Transport
from gradwire.client.values import Result
from gradwire.core.request import Ref, Request

T = TypeVar("T")


class Client(RemoteClient[Result, httpx.Client]):
    """A connection to a Gradwire server. Threads may share it, and a forked child opens its own.

    `url` and `api_key` default to `GRADWIRE_URL` (else localhost:8000) and `GRADWIRE_API_KEY`.
    `timeout` is the longest silence to wait through, in seconds. `retries` bounds how often a
    request is repeated when the server is busy or the connection drops. `progress` is called with
    "upload" or "download", the bytes moved and the total.
    """

    def put(
        self,
        name: str | Ref,
        tensor: Any,
        *,
        device: str = "auto",
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> Ref:
        """Keep a tensor on the server, for `ttl` seconds or until it is deleted.

        With `if_absent`, or a ref that has `if_version`, it may raise `ConflictError` instead.
        """
        return self._perform(calls.put(name, tensor, device, ttl, if_absent))

    def get(self, name: str | Ref) -> Any:
        """A stored tensor, as a NumPy array or a `SparseArray`."""
        return self._perform(calls.get(name))

    def ref(self, name: str | Ref) -> Ref:
        """A stored tensor's dtype, shape and version just now, without its data."""
        return self._perform(calls.ref(name))

    def delete(self, name: str | Ref) -> None:
        self._perform(calls.delete(name))

    def put_bundle(
        self,
        name: str,
        tensors: Mapping[str, Any],
        *,
        device: str = "auto",
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> dict[str, Ref]:
        """Keep all of these tensors or none, in place of the bundle's members, and give refs."""
        return self._perform(calls.put_bundle(name, tensors, device, ttl, if_absent))

    def get_bundle(self, name: str) -> dict[str, Any]:
        """A bundle's members, as they all were at one moment."""
        return self._perform(calls.get_bundle(name))

    def delete_bundle(self, name: str) -> None:
        self._perform(calls.delete_bundle(name))

    def tensors(self) -> list[dict[str, Any]]:
        """What is stored."""
        return self._perform(calls.listing("tensors"))

    def ops(self) -> list[dict[str, Any]]:
        """Every op, with its inputs, attributes, dtypes and modes."""
        return self._perform(calls.listing("ops"))

    def programs(self) -> list[dict[str, Any]]:
        """The programs that can be run by name."""
        return self._perform(calls.listing("programs"))

    def info(self) -> dict[str, Any]:
        """The server's version, devices and limits."""
        return self._perform(calls.info())

    def close(self) -> None:
        self._buffers.close()
        self._http.get().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run(self, subject: Subject, mode: str, request: Request) -> Result:
        return self._warnings.read(subject, self._perform(calls.run(subject, mode, request)))

    def _perform(self, call: calls.ApiCall[T]) -> T:
        http, attempts = self._http.get(), Attempts(call, self._url, self._retries)
        while True:
            with attempts, closing(http.send(self._request(call, http), stream=True)) as response:
                body = Download(response, self._buffers, self._progress).read()
                return attempts.result(response, body)
            sleep(attempts.pause)

    @staticmethod
    def _open(url: httpx.URL, **options: Any) -> httpx.Client:
        if getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(url.netloc.decode()):
            return httpx.Client(**options)  # Its own transport knows every kind of proxy.
        return httpx.Client(transport=Transport(url, options["verify"]), **options)
