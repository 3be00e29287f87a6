"""`centrifuge-python`, with its callbacks turned into queues that a test can wait on."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import centrifuge

from harness.gateway import PATIENCE


class Events:
    """A handler for a client or a subscription."""

    def __init__(self) -> None:
        self._queues: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    def __getattr__(self, callback: str) -> Callable[[Any], Awaitable[None]]:
        return self._queues[callback.removeprefix("on_")].put

    async def next(self, event: str) -> Any:
        return await asyncio.wait_for(self._queues[event].get(), PATIENCE)

    def unread(self, event: str) -> int:
        return self._queues[event].qsize()


class Peer:
    """One client. Payloads are JSON values in both encodings."""

    def __init__(self, url: str, protobuf: bool, **options: Any) -> None:
        self.protobuf = protobuf
        events: Any = Events()
        self.events = events
        self.client = centrifuge.Client(
            url,
            events,
            use_protobuf=protobuf,
            proxy=None,
            timeout=PATIENCE,
            max_reconnect_delay=0.5,
            **self._encoded(options),
        )

    def encode(self, value: Any) -> Any:
        return json.dumps(value).encode() if self.protobuf else value

    def decode(self, payload: Any) -> Any:
        return json.loads(payload) if self.protobuf else payload

    async def subscribe(self, channel: str, **options: Any) -> Any:
        """Asks for a subscription, whose `events` tell the outcome."""
        events: Any = Events()
        subscription = self.client.new_subscription(channel, events, **self._encoded(options))
        await subscription.subscribe()
        return subscription

    async def join(self, channel: str, **options: Any) -> Any:
        """Subscribes, and waits for the gateway to agree."""
        subscription = await self.subscribe(channel, **options)
        await subscription.events.next("subscribed")
        return subscription

    async def received(self, subscription: Any = None) -> Any:
        """The next payload of a subscription, or else of the server-side ones."""
        return self.decode((await (subscription or self).events.next("publication")).pub.data)

    def _encoded(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"data": self.encode(options["data"])} if "data" in options else options
