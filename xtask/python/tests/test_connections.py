"""`centrifuge-python`: logging in, staying in, and being sent away."""

import asyncio
import ssl

import jwt
import trustme
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.algorithms import RSAAlgorithm

from harness.gateway import PATIENCE, token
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


async def test_after_a_restart_a_client_is_back_and_told_what_it_may_have_missed(
    world: World,
) -> None:
    await world.start()
    peer = await world.login("ann")
    room = await peer.join("room")
    await world.publish("room", "before")
    await world.gateway.drain()
    assert await peer.received(room) == "before"
    await peer.events.next("connecting")
    assert (await peer.events.next("connecting")).code == 3001

    await world.start(NEAP_LISTENERS__0__ADDRESS=world.gateway.address)
    again = await room.events.next("subscribed")
    assert (again.was_recovering, again.recovered) == (True, False)
    await world.publish("room", "after")
    assert await peer.received(room) == "after"
