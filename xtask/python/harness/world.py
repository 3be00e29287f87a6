"""What one test starts. All of it is stopped when the test ends."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import cent

from harness.backend import Backend
from harness.gateway import Gateway, serve, token
from harness.sdk import Peer

OPEN_CHANNELS = """
[channels.default]
presence = true
join_leave = true
allow_user_limited_channels = true
allow_subscribe_for_client = true
allow_publish_for_client = true
allow_presence_for_client = true
allow_history_for_client = true
"""


class World:
    gateway: Gateway

    def __init__(
        self,
        stack: AsyncExitStack,
        directory: Path,
        backend: Backend,
        engine: dict[str, str],
        protobuf: bool,
    ) -> None:
        self.stack = stack
        self.directory = directory
        self.backend = backend
        self.engine = engine
        self.protobuf = protobuf

    async def start(self, settings: str = "", **env: str) -> cent.AsyncClient:
        config = self.directory / "neap.toml"
        config.write_text(settings + OPEN_CHANNELS)
        self.gateway = await self.stack.enter_async_context(serve(config, self.engine | env))
        return self.gateway.api

    async def dial(self, **options: Any) -> Peer:
        """A client that has begun to connect."""
        peer = Peer(**{"url": self.gateway.url, "protobuf": self.protobuf, **options})
        self.stack.push_async_callback(peer.client.disconnect)
        await peer.client.connect()
        return peer

    async def login(self, user: str, **claims: Any) -> Peer:
        """A client that is connected, and has its first server-side subscription."""
        peer = await self.dial(token=token(user, **claims))
        await peer.events.next("connected")
        await peer.events.next("subscribed")
        return peer

    async def publish(self, channel: str, data: Any, **fields: Any) -> cent.PublishResult:
        return await self.gateway.api.publish(
            cent.PublishRequest(channel=channel, data=data, **fields)
        )
