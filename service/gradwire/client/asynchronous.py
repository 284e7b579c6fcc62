"""The client for asyncio and Trio."""

from collections.abc import Coroutine, Mapping
from contextlib import aclosing
from typing import Any, Self, TypeVar

import anyio
import httpx

from gradwire.client import calls
from gradwire.client.attempts import Attempts
from gradwire.client.bodies import Download
from gradwire.client.function import Subject
from gradwire.client.remote import RemoteClient
from gradwire.client.values import Result
from gradwire.core.request import Ref, Request

T = TypeVar("T")


class AsyncClient(RemoteClient[Coroutine[Any, Any, Result], httpx.AsyncClient]):
    """`Client`, with every request awaited. `op` and `program` send nothing, and are not."""

    async def put(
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
        return await self._perform(calls.put(name, tensor, device, ttl, if_absent))

    async def get(self, name: str | Ref) -> Any:
        """A stored tensor, as a NumPy array or a `SparseArray`."""
        return await self._perform(calls.get(name))

    async def ref(self, name: str | Ref) -> Ref:
        """A stored tensor's dtype, shape and version just now, without its data."""
        return await self._perform(calls.ref(name))

    async def delete(self, name: str | Ref) -> None:
        await self._perform(calls.delete(name))

    async def put_bundle(
        self,
        name: str,
        tensors: Mapping[str, Any],
        *,
        device: str = "auto",
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> dict[str, Ref]:
        """Keep all of these tensors or none, in place of the bundle's members, and give refs."""
        return await self._perform(calls.put_bundle(name, tensors, device, ttl, if_absent))

    async def get_bundle(self, name: str) -> dict[str, Any]:
        """A bundle's members, as they all were at one moment."""
        return await self._perform(calls.get_bundle(name))

    async def delete_bundle(self, name: str) -> None:
        await self._perform(calls.delete_bundle(name))

    async def tensors(self) -> list[dict[str, Any]]:
        """What is stored."""
        return await self._perform(calls.listing("tensors"))

    async def ops(self) -> list[dict[str, Any]]:
        """Every op, with its inputs, attributes, dtypes and modes."""
        return await self._perform(calls.listing("ops"))

    async def programs(self) -> list[dict[str, Any]]:
        """The programs that can be run by name."""
        return await self._perform(calls.listing("programs"))

    async def info(self) -> dict[str, Any]:
        """The server's version, devices and limits."""
        return await self._perform(calls.info())

    async def close(self) -> None:
        self._buffers.close()
        await self._http.get().aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _run(self, subject: Subject, mode: str, request: Request) -> Result:
        return self._warnings.read(subject, await self._perform(calls.run(subject, mode, request)))

    async def _perform(self, call: calls.ApiCall[T]) -> T:
        http, attempts = self._http.get(), Attempts(call, self._url, self._retries)
        while True:
            with attempts:
                request = self._request(call, http)
                async with aclosing(await http.send(request, stream=True)) as response:
                    body = await Download(response, self._buffers, self._progress).aread()
                return attempts.result(response, body)
            await anyio.sleep(attempts.pause)

    @staticmethod
    def _open(url: httpx.URL, **options: Any) -> httpx.AsyncClient:
        return httpx.AsyncClient(**options)
