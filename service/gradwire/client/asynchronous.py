"""The client for asyncio and Trio."""

import ssl
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any, Self, TypeVar

import anyio
import httpx

from gradwire.client import calls
from gradwire.client.download import Answer, Buffers, Download, Progress
from gradwire.client.function import FunctionMaker, Subject
from gradwire.client.transfer import (
    DEFAULT_RETRIES,
    DEFAULT_TIMEOUT,
    Transfer,
    httpx_options,
)
from gradwire.client.values import Ref, Result
from gradwire.core.request import Request

T = TypeVar("T")


class AsyncClient(FunctionMaker[Coroutine[Any, Any, Result]]):
    """`Client`, with every request awaited. `op` and `program` send nothing, and are not."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        retries: int = DEFAULT_RETRIES,
        verify: bool | ssl.SSLContext = True,
        progress: Progress | None = None,
    ) -> None:
        self._http = httpx.AsyncClient(**httpx_options(url, api_key, timeout, verify))
        self._buffers = Buffers()
        self._retries = retries
        self._progress = progress

    async def put(
        self, name: str | Ref, tensor: Any, *, device: str = "auto", ttl: float | None = None
    ) -> Ref:
        """Keep a tensor on the server, for `ttl` seconds or until it is deleted."""
        return await self._perform(calls.put(name, tensor, device, ttl))

    async def get(self, name: str | Ref) -> Any:
        """A stored tensor, as a NumPy array or a `SparseArray`."""
        return await self._perform(calls.get(name))

    async def delete(self, name: str | Ref) -> None:
        await self._perform(calls.delete(name))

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
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _run(self, subject: Subject, mode: str, request: Request) -> Result:
        return await self._perform(calls.run(subject, mode, request))

    async def _perform(self, call: calls.Call[T]) -> T:
        transfer = Transfer(call, self._http.base_url, self._retries, self._progress)
        while True:
            try:
                request = transfer.request(self._http)
                async with aclosing(await self._http.send(request, stream=True)) as response:
                    download = Download(response.headers, self._buffers, self._progress)
                    async for piece in response.aiter_bytes():
                        download.add(piece)
            except httpx.RequestError as failure:
                seconds = transfer.wait_after_failure(failure)
            else:
                answer = Answer(response.status_code, response.headers, download.body)
                if response.is_success:
                    return transfer.read(answer)
                seconds = transfer.wait_after_refusal(answer)
            await anyio.sleep(seconds)
