from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from harness.backend import serve_backend
from harness.redis import serve_redis
from harness.world import World


@pytest.fixture(params=["memory", "redis"])
async def engine(request: pytest.FixtureRequest) -> AsyncIterator[dict[str, str]]:
    if request.param == "memory":
        yield {}
    else:
        async with serve_redis() as variables:
            yield variables


@pytest.fixture(params=["json", "protobuf"])
async def world(
    request: pytest.FixtureRequest, tmp_path: Path, engine: dict[str, str]
) -> AsyncIterator[World]:
    async with AsyncExitStack() as stack:
        backend = await stack.enter_async_context(serve_backend())
        yield World(stack, tmp_path, backend, engine, request.param == "protobuf")
