"""The steps of docs/gateway.md, with its files, on free ports."""

import asyncio
import base64
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import cent

from harness.gateway import SECRET, lasting_address, read_until, running, serve

TUTORIAL = Path(__file__).parents[3] / "docs/tutorial"
GREETING = {"from": "carol", "text": "back"}
ENVIRONMENT = {
    "NEAP_AUTH__HMAC_SECRET": SECRET,
    "NEAP_BACKEND__SECRET": "whsec_" + base64.b64encode(bytes(range(32))).decode(),
}


async def test_the_tutorial_ends_in_an_authenticated_chat(tmp_path: Path) -> None:
    async with AsyncExitStack() as stack:

        async def python(script: str, *arguments: str) -> asyncio.subprocess.Process:
            command = [sys.executable, "-u", str(TUTORIAL / script), *arguments]
            return await stack.enter_async_context(running(*command, env=ENVIRONMENT))

        backend = await python("backend.py", "0")
        url = (await read_until(backend.stdout, "listening on")).split()[-1]
        config = tmp_path / "neap.toml"
        config.write_text(
            (TUTORIAL / "neap.toml").read_text().replace("http://127.0.0.1:3000", url)
        )
        # Python starts slowly on a busy machine.
        env = ENVIRONMENT | {"NEAP_BACKEND__TIMEOUT": "30s"}
        env |= stack.enter_context(lasting_address())
        gateway = await stack.enter_async_context(serve(config, env))

        async def chat(*arguments: str, until: str) -> asyncio.subprocess.Process:
            client = await python("chat.py", *arguments, "--backend", url, "--gateway", gateway.url)
            await read_until(client.stdout, until)
            return client

        alice = await chat("alice", "wonderland", until="* in chat:lobby")
        bob = await chat("bob", "builder", until="* in chat:lobby")
        await read_until(backend.stdout, "connect 'bob'")
        alice.stdin.write(b"hello\n")
        await read_until(bob.stdout, "alice: 'hello'")

        await chat("bob", "guess", until="* disconnected (unauthorized)")
        await chat("bob", "builder", "--room", "staff", until="* out of the room (not a member)")
        async with aiohttp.request("POST", f"{url}/publish", json={"user": "alice"}) as unsigned:
            assert unsigned.status == 401

        await gateway.api.publish(cent.PublishRequest(channel="#bob", data="your order shipped"))
        await read_until(bob.stdout, "* just for you: 'your order shipped'")

        for data in [{"text": "hello"}, "a string", [1], 7]:
            await gateway.api.publish(cent.PublishRequest(channel="chat:lobby", data=data))
            await read_until(bob.stdout, f"* to the room: {data!r}")

        await gateway.drain()
        await read_until(backend.stdout, "disconnect 'alice'")
        await read_until(alice.stdout, "* connecting (shutdown)")
        async with serve(config, env) as gateway:
            await gateway.api.publish(cent.PublishRequest(channel="#alice", data="meanwhile"))
            await read_until(alice.stdout, "* just for you: 'meanwhile'")
            await gateway.api.publish(cent.PublishRequest(channel="chat:lobby", data=GREETING))
            await read_until(alice.stdout, "carol: 'back'")

        # That one was killed, and left no snapshot.
        await stack.enter_async_context(serve(config, env))
        await read_until(alice.stdout, "* messages may be missing")
