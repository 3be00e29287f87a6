"""A chat in the terminal, on the stock SDK. Each line that you type is sent to the room."""

import argparse
import asyncio
import json
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import centrifuge


class Connection(centrifuge.ClientEventHandler):
    async def on_connecting(self, ctx: centrifuge.ConnectingContext) -> None:
        print(f"* connecting ({ctx.reason})")

    async def on_disconnected(self, ctx: centrifuge.DisconnectedContext) -> None:
        print(f"* disconnected ({ctx.reason})")

    async def on_publication(self, ctx: centrifuge.ServerPublicationContext) -> None:
        print(f"* just for you: {ctx.pub.data!r}")


class Room(centrifuge.SubscriptionEventHandler):
    async def on_subscribed(self, ctx: centrifuge.SubscribedContext) -> None:
        print(f"* in {ctx.channel}")
        if ctx.was_recovering and not ctx.recovered:
            print("* messages may be missing: an app would load them from its backend")

    async def on_unsubscribed(self, ctx: centrifuge.UnsubscribedContext) -> None:
        print(f"* out of the room ({ctx.reason})")

    async def on_publication(self, ctx: centrifuge.PublicationContext) -> None:
        # The API can publish any JSON, so a message may have another shape.
        match ctx.pub.data:
            case {"from": sender, "text": text}:
                print(f"{sender}: {text!r}")
            case other:
                print(f"* to the room: {other!r}")


def login(options: argparse.Namespace) -> str:
    form = json.dumps({"user": options.user, "password": options.password}).encode()
    try:
        with urlopen(f"{options.backend}/login", form) as response:
            return str(json.load(response)["token"])
    except HTTPError as error:
        # This stops the SDK. After any other exception, it tries again.
        if error.code == 401:
            raise centrifuge.UnauthorizedError from error
        raise


async def chat(options: argparse.Namespace) -> None:
    client = centrifuge.Client(
        options.gateway, Connection(), get_token=lambda: asyncio.to_thread(login, options)
    )
    room = client.new_subscription(f"chat:{options.room}", Room())
    await room.subscribe()
    await client.connect()
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            await room.publish(line.strip())
        except centrifuge.CentrifugeError as error:
            print(f"* not sent: {error}")
    await client.disconnect()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("user")
    parser.add_argument("password")
    parser.add_argument("--room", default="lobby")
    parser.add_argument("--backend", default="http://127.0.0.1:3000")
    parser.add_argument("--gateway", default="ws://127.0.0.1:8000/connection/websocket")
    asyncio.run(chat(parser.parse_args()))
