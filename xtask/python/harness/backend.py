"""A backend that records the gateway's calls, and answers as a test says."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.gateway import PATIENCE


class Backend:
    def __init__(self) -> None:
        self.url = ""
        # By path. A path with no answer gets HTTP 503.
        self.answers: dict[str, Any] = {}
        self._calls: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    def settings(self, *calls: str) -> str:
        urls = "".join(f'backend.{call} = "{self.url}/{call}"\n' for call in calls)
        return f'{urls}backend.timeout = "30s"\n'

    async def call(self, path: str) -> Any:
        """The body of the next call, with its headers under "headers"."""
        return await asyncio.wait_for(self._calls[path].get(), PATIENCE)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        path = request.path[1:]
        body = await request.json() if request.can_read_body else {}
        self._calls[path].put_nowait(body | {"headers": request.headers})
        if path not in self.answers:
            return web.Response(status=503)
        return web.json_response(self.answers[path])


@asynccontextmanager
async def serve_backend() -> AsyncIterator[Backend]:
    backend = Backend()
    async with RawTestServer(backend.handle, host="127.0.0.1") as server:
        backend.url = f"http://127.0.0.1:{server.port}"
        yield backend
