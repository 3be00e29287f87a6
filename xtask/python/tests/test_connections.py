"""`centrifuge-python`: logging in, staying in, and being sent away."""

import asyncio
import json
import signal
import ssl

import centrifuge
import jwt
import pytest
import trustme
import websockets
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.algorithms import RSAAlgorithm

from harness.gateway import (
    BINARY,
    ENVIRONMENT,
    PATIENCE,
    lasting_address,
    read_until,
    running,
    token,
)
from harness.world import World


async def test_a_forged_token_or_none_ends_the_client(world: World) -> None:
    await world.start()
    for forged, code in [
        (jwt.encode({"sub": "ann"}, "another secret, of thirty-two bytes"), 3500),
        (jwt.encode({"sub": "ann"}, None, "none"), 3500),
        ("", 3501),
    ]:
        peer = await world.dial(token=forged)
        assert (await peer.events.next("disconnected")).code == code


async def test_a_public_key_and_a_key_server_both_admit(world: World) -> None:
    static, served = ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 2048)
    pem = world.directory / "key.pem"
    pem.write_bytes(
        static.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    jwk = RSAAlgorithm.to_jwk(served.public_key(), as_dict=True)
    world.backend.answers["jwks"] = {"keys": [jwk | {"kid": "one"}]}
    for setting, signed in [
        (f"public_key = '{pem}'", jwt.encode({"sub": "ann"}, static, "ES256")),
        (
            f"jwks_url = '{world.backend.url}/jwks'",
            jwt.encode({"sub": "ann"}, served, "RS256", {"kid": "one"}),
        ),
    ]:
        await world.start(f"auth.{setting}")
        peer = await world.dial(token=signed)
        assert (await peer.events.next("subscribed")).channel == "#ann"
        await peer.client.disconnect()
        await world.gateway.drain()


async def test_an_expired_token_is_replaced_and_an_expiring_one_refreshed(world: World) -> None:
    await world.start()
    asked: asyncio.Queue[None] = asyncio.Queue()

    async def short_lived() -> str:
        asked.put_nowait(None)
        return token("ann", ttl=2)

    peer = await world.dial(token=token("ann", ttl=-3600), get_token=short_lived)
    assert (await peer.events.next("error")).error.code == 109
    # One to log in and one to refresh. The third follows from the reply to that refresh.
    for _ in range(3):
        await asyncio.wait_for(asked.get(), PATIENCE)
    await world.publish("#ann", "still here")
    assert await peer.received() == "still here"


async def test_an_anonymous_client_may_do_only_what_is_allowed_to_such(world: World) -> None:
    await world.start("""
        auth.allow_anonymous = true
        [channels.namespaces.public]
        allow_subscribe_for_client = true
        allow_subscribe_for_anonymous = true
    """)
    peer = await world.dial()
    await peer.join("public:news")
    refused = await peer.subscribe("room")
    assert (await refused.events.next("unsubscribed")).code == 103


async def test_only_listed_origins_connect(world: World) -> None:
    await world.start("clients.allowed_origins = ['https://*.example.com']")
    listed = await world.dial(token=token("ann"), headers={"Origin": "https://app.example.com"})
    await listed.events.next("connected")
    other = await world.dial(token=token("ann"), headers={"Origin": "https://example.org"})
    assert "403" in str((await other.events.next("error")).error)


async def test_a_client_connects_over_tls(world: World) -> None:
    authority, pem = trustme.CA(), world.directory / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    await world.start(f"listeners = [{{ tls = {{ cert = '{pem}', key = '{pem}' }} }}]")
    context = ssl.create_default_context()
    authority.configure_trust(context)
    url = world.gateway.url.replace("ws:", "wss:")
    peer = await world.dial(url=url, token=token("ann"), ssl_context=context)
    await peer.events.next("subscribed")
    await world.publish("#ann", "secret")
    assert await peer.received() == "secret"


async def test_a_device_has_one_connection(world: World) -> None:
    await world.start()
    old, laptop = await world.login("ann", device="phone"), await world.login("ann", device="pc")
    new = await world.login("ann", device="phone")
    assert (await old.events.next("disconnected")).code == 3504
    await world.publish("#ann", "hello")
    assert [await new.received(), await laptop.received()] == ["hello", "hello"]


async def test_a_client_over_the_limit_gets_in_once_there_is_room(world: World) -> None:
    await world.start("clients.max_connections = 1")
    first = await world.login("ann")
    second = await world.dial(token=token("bob"))
    assert "503" in str((await second.events.next("error")).error)
    await first.client.disconnect()
    await second.events.next("connected")


async def test_after_a_restart_a_client_is_back_and_has_missed_nothing(world: World) -> None:
    address = world.stack.enter_context(lasting_address())
    await world.start(**address)
    peer = await world.login("ann")
    room = await peer.join("room")
    await world.publish("room", "before")
    # This SDK drops a message that it reads together with the close, and recovers it later.
    assert await peer.received(room) == "before"
    await world.gateway.drain()
    await peer.events.next("connecting")
    assert (await peer.events.next("connecting")).code == 3001

    await world.start(**address)
    await world.publish("room", "after")
    again = await room.events.next("subscribed")
    assert (again.was_recovering, again.recovered) == (True, True)
    assert await peer.received(room) == "after"


async def test_a_client_that_answers_pings_outlasts_one_that_does_not(world: World) -> None:
    await world.start("clients.ping_interval = '1s'\nclients.pong_timeout = '3s'")
    peer = await world.login("ann")
    # First pings come at random, so only the second is sure to time out after the SDK would.
    for _ in range(2):
        async with websockets.connect(world.gateway.url, proxy=None) as mute:
            await mute.send(json.dumps({"id": 1, "connect": {"token": token("bob")}}))
            await asyncio.wait_for(mute.wait_closed(), PATIENCE)
            assert mute.close_code == 3012
    await world.publish("#ann", "alive")
    assert (await peer.received(), peer.events.unread("connected")) == ("alive", 0)


async def test_a_large_publication_is_refused_and_a_larger_message_closes(world: World) -> None:
    await world.start("clients.max_queue = '16KiB'\nclients.max_message = '8KiB'")
    peer = await world.login("ann")
    with pytest.raises(centrifuge.ReplyError, match="106"):
        await peer.client.publish("room", peer.encode("x" * 5000))
    with pytest.raises(centrifuge.CentrifugeError):
        await peer.client.publish("room", peer.encode("x" * 9000))
    # Unlike the JavaScript SDK, this one comes back after close code 1009.
    await peer.events.next("connecting")
    assert "size" in (await peer.events.next("connecting")).reason


async def test_the_token_command_signs_a_client_in(world: World) -> None:
    await world.start()
    async with running(BINARY, "token", "--user", "zoë", env=ENVIRONMENT) as command:
        printed = await read_until(command.stdout, "eyJ")
    peer = await world.dial(token=printed)
    assert (await peer.events.next("subscribed")).channel == "#zoë"


async def test_a_reload_replaces_a_key_and_keeps_the_connections(world: World) -> None:
    old, new = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem = world.directory / "key.pem"
    pem.write_bytes(old.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    await world.start(f"auth.public_key = '{pem}'")
    stayer = await world.dial(token=jwt.encode({"sub": "ann"}, old, "ES256"))
    await stayer.events.next("subscribed")

    pem.write_bytes(new.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    world.gateway.process.send_signal(signal.SIGHUP)
    await read_until(world.gateway.process.stdout, "reloaded")
    newcomer = await world.dial(token=jwt.encode({"sub": "bob"}, new, "ES256"))
    await newcomer.events.next("connected")
    latecomer = await world.dial(token=jwt.encode({"sub": "eve"}, old, "ES256"))
    assert (await latecomer.events.next("disconnected")).code == 3500
    await world.publish("#ann", "still here")
    assert await stayer.received() == "still here"
