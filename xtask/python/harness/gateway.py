"""The real binary, on free loopback ports."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cent
import jwt

BINARY = os.environ["GATEWAY_BINARY"]
API_KEY = "the key of the tests"
SECRET = "the secret of the tests, long enough for every HMAC algorithm to accept it"
# Seconds. Reached only by a test that fails.
PATIENCE = 60

ENVIRONMENT = {
    "NEAP_THREADS": "2",
    "NEAP_LISTENERS__0__ADDRESS": "127.0.0.1:0",
    "NEAP_API__ADDRESS": "127.0.0.1:0",
    "NEAP_API__KEY": API_KEY,
    "NEAP_AUTH__HMAC_SECRET": SECRET,
    "NEAP_DRAIN__ANNOUNCE": "0s",
}


def token(user: str, ttl: int = 3600, **claims: Any) -> str:
    """A connection token or, with the claim `channel`, a subscription token."""
    return jwt.encode({"sub": user, "exp": int(time.time()) + ttl, **claims}, SECRET)


@contextmanager
def lasting_address() -> Iterator[dict[str, str]]:
    """Yields the variable that gives a gateway the same port through its restarts."""
    # Bound but not listening, which keeps other tests off the port and lets the gateway have it.
    with socket.socket() as port:
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(("127.0.0.1", 0))
        yield {"NEAP_LISTENERS__0__ADDRESS": f"127.0.0.1:{port.getsockname()[1]}"}


async def read_until(stream: asyncio.StreamReader | None, text: str) -> str:
    """The next line that holds `text`."""
    assert stream
    async with asyncio.timeout(PATIENCE):
        async for raw in stream:
            line = raw.decode().rstrip()
            print(line)
            if text in line:
                return line
    raise EOFError(f"the output ended before {text!r}")


@asynccontextmanager
async def running(*command: str, env: dict[str, str]) -> AsyncIterator[asyncio.subprocess.Process]:
    """A process whose standard error is merged into its output."""
    pipe, merged = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=pipe, stdout=pipe, stderr=merged
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        print((await process.communicate(b""))[0].decode())


@dataclass
class Gateway:
    process: asyncio.subprocess.Process
    address: str
    api_url: str
    api: cent.AsyncClient

    @property
    def url(self) -> str:
        return f"ws://{self.address}/connection/websocket"

    async def drain(self) -> None:
        self.process.terminate()
        assert await asyncio.wait_for(self.process.wait(), PATIENCE) == 0


@asynccontextmanager
async def serve(config: Path, env: dict[str, str]) -> AsyncIterator[Gateway]:
    env = ENVIRONMENT | {"NEAP_DATA_DIR": str(config.with_name("data"))} | env
    async with running(BINARY, "serve", "--config", str(config), env=env) as process:
        address = (await read_until(process.stdout, "websocket listening on")).split()[-1]
        api_address = (await read_until(process.stdout, "api listening on")).split()[-1]
        api_url = f"http://{api_address}/api"
        async with cent.AsyncClient(api_url, API_KEY, timeout=PATIENCE) as api:
            yield Gateway(process, address, api_url, api)
