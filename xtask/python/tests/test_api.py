"""`cent`: every method of the HTTP API, with `centrifuge-python` watching."""

import asyncio
import base64
import time

import cent
import pytest

from harness.gateway import API_KEY, PATIENCE, token
from harness.world import World

one_encoding = pytest.mark.parametrize("world", ["protobuf"], indirect=True)


@one_encoding
async def test_the_blocking_client_gets_results_and_errors(world: World) -> None:
    await world.start()
    with cent.Client(world.gateway.api_url, API_KEY, PATIENCE) as api:
        assert api.publish(cent.PublishRequest(channel="a", data=1)).offset == 1
        with pytest.raises(cent.CentApiResponseError, match="102"):
            api.publish(cent.PublishRequest(channel="nowhere:a", data=1))
    with (
        cent.Client(world.gateway.api_url, "wrong", PATIENCE) as api,
        pytest.raises(cent.CentUnauthorizedError),
    ):
        api.info(cent.InfoRequest())


async def test_repeats_and_old_versions_are_not_delivered(world: World) -> None:
    await world.start()
    peer = await world.login("ann")
    first = await world.publish("#ann", "once", idempotency_key="k")
    assert await world.publish("#ann", "twice", idempotency_key="k") == first
    await world.publish("#ann", "v2", version=2, version_epoch="a")
    await world.publish("#ann", "v1", version=1, version_epoch="a")
    await world.publish("#ann", "anew", version=1, version_epoch="b")
    assert [await peer.received() for _ in range(3)] == ["once", "v2", "anew"]


@one_encoding
async def test_base64_carries_any_bytes(world: World) -> None:
    api = await world.start()
    peer = await world.login("ann")
    await world.publish("#ann", None, b64data=base64.b64encode(b"\xff\n\x00").decode())
    assert (await peer.events.next("publication")).pub.data == b"\xff\n\x00"
    (stored,) = (await api.history(cent.HistoryRequest(channel="#ann", limit=1))).publications
    assert (stored.data, base64.b64decode(stored.b64data)) == (None, b"\xff\n\x00")


async def test_a_broadcast_answers_for_each_channel(world: World) -> None:
    api = await world.start()
    ann, other = await world.login("ann"), await world.login("zoë:a,b#c")
    channels = ["#ann", "nowhere:a", "#zoë:a,b#c"]
    first, second, third = (
        await api.broadcast(cent.BroadcastRequest(channels=channels, data="all"))
    ).responses
    assert (first.result.offset, second.error.code, third.result.offset) == (1, 102, 1)
    assert [await ann.received(), await other.received()] == ["all", "all"]


@one_encoding
async def test_history_is_read_and_removed(world: World) -> None:
    api = await world.start()
    await world.publish("a", 1)
    await world.publish("a", "fleeting", skip_history=True)
    top = await world.publish("a", 2, tags={"k": "v"})

    async def read(**fields: object) -> list[object]:
        history = await api.history(cent.HistoryRequest(channel="a", **fields))
        assert (history.offset, history.epoch) == (2, top.epoch)
        return [(each.data, each.tags) for each in history.publications]

    assert await read() == []
    assert await read(limit=-1) == [(1, None), (2, {"k": "v"})]
    assert await read(limit=1, reverse=True) == [(2, {"k": "v"})]
    assert await read(limit=9, since=cent.StreamPosition(offset=1)) == [(2, {"k": "v"})]
    await api.history_remove(cent.HistoryRemoveRequest(channel="a"))
    assert await read(limit=-1) == []


async def test_a_user_is_subscribed_and_unsubscribed(world: World) -> None:
    api = await world.start("[channels.namespaces.closed]")
    peer = await world.login("ann")
    override = cent.ChannelOptionsOverride(join_leave=cent.BoolValue(value=False))
    await api.subscribe(
        cent.SubscribeRequest(user="ann", channel="closed:a", data="hi", override=override)
    )
    subscribed = await peer.events.next("subscribed")
    assert (subscribed.channel, peer.decode(subscribed.data)) == ("closed:a", "hi")
    await world.publish("closed:a", 1)
    assert await peer.received() == 1
    await api.unsubscribe(cent.UnsubscribeRequest(user="ann", channel="closed:a"))
    assert (await peer.events.next("unsubscribed")).channel == "closed:a"


async def test_a_subscription_may_begin_in_the_past(world: World) -> None:
    api = await world.start()
    peer = await world.login("ann")
    first = await world.publish("a", 1)
    await world.publish("a", 2)
    since = cent.StreamPosition(offset=first.offset, epoch=first.epoch)
    await api.subscribe(cent.SubscribeRequest(user="ann", channel="a", recover_since=since))
    await peer.events.next("subscribed")
    await world.publish("a", 3)
    assert [await peer.received(), await peer.received()] == [2, 3]


async def test_a_kick_spares_the_whitelist_and_may_let_the_client_back(world: World) -> None:
    api = await world.start()
    kicked, spared = await world.login("ann"), await world.login("ann")
    await api.disconnect(cent.DisconnectRequest(user="ann", whitelist=[spared.client.client_id]))
    assert (await kicked.events.next("disconnected")).code == 3503

    moved = cent.Disconnect(code=4000, reason="try again")
    await api.disconnect(cent.DisconnectRequest(user="ann", disconnect=moved))
    await spared.events.next("connecting")
    again = await spared.events.next("connecting")
    assert (again.code, again.reason) == (4000, "try again")
    await spared.events.next("connected")


async def test_a_blocked_device_stays_out(world: World) -> None:
    api = await world.start()
    phone = await world.login("ann", device="phone")
    await api.disconnect(cent.DisconnectRequest(user="ann", device="phone", block_for=3600))
    await phone.events.next("disconnected")
    again = await world.dial(token=token("ann", device="phone"))
    await again.events.next("disconnected")
    assert again.events.unread("connected") == 0
    await world.login("ann", device="pc")


async def test_a_refresh_extends_or_expires_a_connection(world: World) -> None:
    api = await world.start()
    peer = await world.login("ann")
    await api.refresh(cent.RefreshRequest(user="ann", expire_at=int(time.time()) + 7200))
    await world.publish("#ann", "extended")
    assert await peer.received() == "extended"
    await api.refresh(cent.RefreshRequest(user="ann", expired=True))
    await peer.events.next("connecting")
    assert (await peer.events.next("connecting")).code == 3005


@one_encoding
async def test_the_node_describes_itself_when_empty_and_when_in_use(world: World) -> None:
    api = await world.start("node = 'first'")
    assert (await api.channels(cent.ChannelsRequest())).channels == {}
    assert (await api.presence(cent.PresenceRequest(channel="room"))).presence == {}
    peers = [await world.login("ann", info={"n": 1}) for _ in range(2)]
    await asyncio.gather(*(peer.join("room") for peer in peers))

    channels = (await api.channels(cent.ChannelsRequest(pattern="r*"))).channels
    assert {name: each.num_clients for name, each in channels.items()} == {"room": 2}
    members = (await api.presence(cent.PresenceRequest(channel="room"))).presence
    assert members[peers[0].client.client_id].conn_info == {"n": 1}
    stats = await api.presence_stats(cent.PresenceStatsRequest(channel="room"))
    assert (stats.num_clients, stats.num_users) == (2, 1)
    (node,) = (await api.info(cent.InfoRequest())).nodes
    assert (node.name, node.num_clients, node.num_users) == ("first", 2, 1)
    assert (node.num_channels, node.num_subs) == (2, 4)
    assert node.process.rss > 0


@one_encoding
async def test_a_batch_answers_in_order(world: World) -> None:
    api = await world.start()
    requests = [
        cent.PublishRequest(channel="a", data=1),
        cent.HistoryRequest(channel="a", limit=-1),
        cent.UnsubscribeRequest(user="ann", channel="a"),
    ]
    published, history, _ = (await api.batch(cent.BatchRequest(requests=requests))).replies
    assert (published.offset, history.publications[0].data) == (1, 1)
    requests = [cent.PublishRequest(channel=channel, data=1) for channel in "ab"]
    replies = (await api.batch(cent.BatchRequest(requests=requests, parallel=True))).replies
    assert [reply.offset for reply in replies] == [2, 1]


async def test_an_order_reaches_only_the_client_or_device_that_it_names(world: World) -> None:
    api = await world.start()
    phone, pc = await world.login("ann", device="phone"), await world.login("ann", device="pc")

    async def members() -> dict[str, object]:
        presence = (await api.presence(cent.PresenceRequest(channel="a"))).presence
        return {client: member.chan_info for client, member in presence.items()}

    await api.subscribe(cent.SubscribeRequest(user="ann", channel="a", device="phone", info=1))
    assert await members() == {phone.client.client_id: 1}
    await api.subscribe(
        cent.SubscribeRequest(user="ann", channel="a", client=pc.client.client_id, b64info="Mg==")
    )
    await api.unsubscribe(cent.UnsubscribeRequest(user="ann", channel="a", device="phone"))
    assert await members() == {pc.client.client_id: 2}
    await api.disconnect(cent.DisconnectRequest(user="ann", client=pc.client.client_id))
    assert (await pc.events.next("disconnected")).code == 3503
    await world.publish("#ann", "still here")
    assert await phone.received() == "still here"
