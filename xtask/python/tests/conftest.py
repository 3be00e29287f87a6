from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from harness.backend import serve_backend
from harness.world import World


@pytest.fixture(params=["json", "protobuf"])
async def world(request: pytest.FixtureRequest, tmp_path: Path) -> AsyncIterator[World]:
    async with AsyncExitStack() as stack:
        backend = await stack.enter_async_context(serve_backend())
        yield World(stack, tmp_path, backend, request.param == "protobuf")
