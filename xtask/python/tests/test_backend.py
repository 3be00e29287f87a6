"""`centrifuge-python`, with a backend that decides."""

import base64
import time

import centrifuge
import pytest

from harness.gateway import token
from harness.world import World


async def test_the_backend_logs_a_client_in_once_it_is_up(world: World) -> None:
    backend = world.backend
    await world.start(backend.settings("connect") + "backend.forward_headers = ['cookie']")
    peer = await world.dial(name="app", version="7", data={"a": 1}, headers={"Cookie": "id=1"})
    assert (await peer.events.next("error")).error.temporary
    call = await backend.call("connect")
    assert (call["name"], call["version"], call["data"]) == ("app", "7", {"a": 1})
    assert call["protocol"] == ("protobuf" if world.protobuf else "json")
    assert (call["ip"], call["headers"]["cookie"]) == ("127.0.0.1", "id=1")

    backend.answers["connect"] = {"result": {"user": "ann", "data": "hello"}}
    assert peer.decode((await peer.events.next("connected")).data) == "hello"
    assert (await peer.events.next("subscribed")).channel == "#ann"


async def test_the_backend_ends_a_connection_that_it_does_not_refresh(world: World) -> None:
    backend = world.backend
    await world.start(backend.settings("connect", "refresh"))
    backend.answers["connect"] = {"result": {"user": "ann", "expire_at": int(time.time()) + 5}}
    backend.answers["refresh"] = {"result": {"expired": True}}
    peer = await world.dial()
    await peer.events.next("connecting")
    assert (await peer.events.next("connecting")).code == 3005
    assert (await backend.call("refresh"))["user"] == "ann"


async def test_the_backend_decides_on_subscriptions_and_publications(world: World) -> None:
    backend = world.backend
    namespace = """
        [channels.namespaces.chat]
        subscribe_proxy_enabled = true
        publish_proxy_enabled = true
    """
    await world.start(backend.settings("subscribe", "publish") + namespace)
    peer = await world.login("ann")
    backend.answers["subscribe"] = {"error": {"code": 403, "message": "members only"}}
    refused = await peer.subscribe("chat:staff", data="please")
    assert (await refused.events.next("unsubscribed")).code == 403
    call = await backend.call("subscribe")
    assert (call["user"], call["channel"], call["data"]) == ("ann", "chat:staff", "please")

    backend.answers["subscribe"] = {"result": {}}
    backend.answers["publish"] = {"result": {"data": "d**n", "tags": {"edited": "yes"}}}
    lobby = await peer.join("chat:lobby")
    await lobby.publish(peer.encode("darn"))
    assert (await backend.call("publish"))["data"] == "darn"
    publication = (await lobby.events.next("publication")).pub
    assert (peer.decode(publication.data), publication.tags) == ("d**n", {"edited": "yes"})


async def test_an_rpc_brings_back_a_result_an_error_or_a_disconnect(world: World) -> None:
    backend = world.backend
    await world.start(backend.settings("rpc") + "backend.include_meta = true")
    peer = await world.login("ann", meta={"plan": "free"})
    backend.answers["rpc"] = {"result": {"data": 3}}
    assert peer.decode((await peer.client.rpc("add", peer.encode([1, 2]))).data) == 3
    call = await backend.call("rpc")
    assert (call["method"], call["data"], call["meta"]) == ("add", [1, 2], {"plan": "free"})

    backend.answers["rpc"] = {"error": {"code": 1000, "message": "no"}}
    with pytest.raises(centrifuge.ReplyError, match="1000"):
        await peer.client.rpc("add", peer.encode([1]))
    backend.answers["rpc"] = {"disconnect": {"code": 4501, "reason": "enough"}}
    with pytest.raises(centrifuge.CentrifugeError):
        await peer.client.rpc("add", peer.encode([1]))
    assert (await peer.events.next("disconnected")).code == 4501


@pytest.mark.parametrize("world", ["protobuf"], indirect=True)
async def test_binary_payloads_reach_the_backend_as_base64(world: World) -> None:
    backend = world.backend
    await world.start(backend.settings("rpc") + "backend.binary = true")
    backend.answers["rpc"] = {"result": {"b64data": base64.b64encode(b"\xfe\n").decode()}}
    peer = await world.login("ann")
    assert (await peer.client.rpc("echo", b"\xff\x00")).data == b"\xfe\n"
    assert base64.b64decode((await backend.call("rpc"))["b64data"]) == b"\xff\x00"


async def test_the_backend_hears_of_a_connection_and_of_its_end_in_a_drain(world: World) -> None:
    backend = world.backend
    backend.answers["events"] = {}
    await world.start(backend.settings("events"))
    peer = await world.dial(token=token("ann", device="phone"))
    client = (await peer.events.next("connected")).client
    await world.gateway.drain()
    events = []
    while len(events) < 2:
        events += (await backend.call("events"))["events"]
    assert [(each["type"], each["user"], each["device"], each["client"]) for each in events] == [
        ("connect", "ann", "phone", client),
        ("disconnect", "ann", "phone", client),
    ]
    assert events[1]["code"] == 3001


async def test_the_backend_ends_a_subscription_that_it_does_not_refresh(world: World) -> None:
    backend = world.backend
    namespace = """
        [channels.namespaces.chat]
        subscribe_proxy_enabled = true
        sub_refresh_proxy_enabled = true
    """
    await world.start(backend.settings("subscribe", "sub_refresh") + namespace)
    peer = await world.login("ann")
    backend.answers["subscribe"] = {"result": {"expire_at": int(time.time()) + 5}}
    backend.answers["sub_refresh"] = {"result": {"expired": True}}
    lobby = await peer.join("chat:lobby")
    await lobby.events.next("subscribing")
    assert (await lobby.events.next("subscribing")).code == 2501
    assert (await backend.call("sub_refresh"))["channel"] == "chat:lobby"


async def test_a_client_keeps_receiving_and_retries_while_the_backend_is_down(world: World) -> None:
    backend = world.backend
    namespace = "[channels.namespaces.chat]\nsubscribe_proxy_enabled = true"
    await world.start(backend.settings("subscribe", "rpc") + namespace)
    peer = await world.login("ann")
    lobby = await peer.subscribe("chat:lobby", max_resubscribe_delay=0.5)
    assert (await lobby.events.next("error")).error.temporary
    with pytest.raises(centrifuge.ReplyError, match="100"):
        await peer.client.rpc("add", peer.encode([1]))
    await world.publish("#ann", "meanwhile")
    assert await peer.received() == "meanwhile"
    backend.answers["subscribe"] = {"result": {}}
    await lobby.events.next("subscribed")


async def test_the_backend_is_told_the_address_that_a_trusted_proxy_gives(world: World) -> None:
    backend = world.backend
    await world.start(backend.settings("rpc") + "listeners = [{trusted_proxies = ['127.0.0.0/8']}]")
    backend.answers["rpc"] = {"result": {"data": 1}}
    peer = await world.dial(token=token("ann"), headers={"X-Forwarded-For": "192.0.2.7"})
    await peer.client.rpc("where", peer.encode(1))
    assert (await backend.call("rpc"))["ip"] == "192.0.2.7"
