"""A Redis server of the test's own."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

from harness.gateway import read_until, running


@asynccontextmanager
async def serve_redis() -> AsyncIterator[dict[str, str]]:
    """Yields the variables that make a gateway use it."""
    # A socket's path must be short, which that of the test's own directory is not.
    with TemporaryDirectory() as directory:
        socket = f"{directory}/redis.sock"
        options = ["--port", "0", "--unixsocket", socket, "--save", "", "--dir", directory]
        async with running("redis-server", *options, env={"PATH": os.environ["PATH"]}) as process:
            await read_until(process.stdout, "eady to accept connections")
            yield {"NEAP_ENGINE__KIND": "redis", "NEAP_ENGINE__URL": f"unix://{socket}"}
