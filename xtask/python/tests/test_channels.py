"""`centrifuge-python`: subscriptions, presence, history and recovery."""

import asyncio

import cent
import centrifuge
import pytest

from harness.gateway import PATIENCE, token
from harness.world import World


async def test_clients_of_both_encodings_share_a_channel(world: World) -> None:
    await world.start()
    ann = await world.login("ann", info={"name": "Ann"})
    bob = await world.dial(token=token("bob"), protobuf=not world.protobuf)
    hers, his = await ann.join("room"), await bob.join("room")
    await hers.publish(ann.encode({"text": "héllo\n"}))
    publication = (await his.events.next("publication")).pub
    assert bob.decode(publication.data) == await ann.received(hers) == {"text": "héllo\n"}
    assert (publication.offset, publication.info.user) == (1, "ann")
    assert bob.decode(publication.info.conn_info) == {"name": "Ann"}


async def test_members_are_listed_and_announced(world: World) -> None:
    await world.start()
    ann, bob = await world.login("ann"), await world.login("bob")
    hers = await ann.join("room", join_leave=True)
    his = await bob.join("room")
    while (await hers.events.next("join")).info.user != "bob":
        pass
    members = (await hers.presence()).clients
    assert {client: member.user for client, member in members.items()} == {
        ann.client.client_id: "ann",
        bob.client.client_id: "bob",
    }
    await his.unsubscribe()
    assert (await hers.events.next("leave")).info.user == "bob"
    assert await hers.presence_stats() == centrifuge.PresenceStatsResult(1, 1)


async def test_history_is_read_in_pages_from_either_end(world: World) -> None:
    await world.start()
    peer = await world.login("ann")
    room = await peer.join("room")
    for number in range(1, 6):
        await world.publish("room", number)
    top = await room.history()
    assert (top.publications, top.offset) == ([], 5)
    page = await room.history(limit=2, since=centrifuge.StreamPosition(1, top.epoch))
    assert [peer.decode(each.data) for each in page.publications] == [2, 3]
    page = await room.history(limit=2, reverse=True)
    assert [each.offset for each in page.publications] == [5, 4]
    with pytest.raises(centrifuge.ReplyError, match="112"):
        await room.history(limit=1, since=centrifuge.StreamPosition(1, "other"))


async def test_what_was_missed_is_recovered_on_both_kinds_of_subscription(world: World) -> None:
    await world.start()
    peer = await world.login("ann")
    room = await peer.join("room")
    await peer.client.disconnect()
    for number in [1, 2]:
        await world.publish("room", number)
        await world.publish("#ann", -number)
    await peer.client.connect()
    assert (await room.events.next("subscribed")).recovered
    assert (await peer.events.next("subscribed")).recovered
    await world.publish("room", 3)
    assert [await peer.received(room) for _ in range(3)] == [1, 2, 3]
    assert [await peer.received() for _ in range(2)] == [-1, -2]


async def test_an_app_whose_position_is_lost_is_asked_for_its_state_again(world: World) -> None:
    await world.start()
    top = await world.publish("room", 1)
    positions = [centrifuge.StreamPosition(0, top.epoch), centrifuge.StreamPosition(7, "gone")]

    async def get_state(_channel: str) -> centrifuge.StreamPosition:
        return positions.pop()

    peer = await world.login("ann")
    room = await peer.join("room", get_state=get_state)
    assert (await peer.received(room), positions) == (1, [])


async def test_recovery_that_is_only_allowed_must_be_asked_for(world: World) -> None:
    await world.start("""
        [channels.namespaces.opt]
        allow_subscribe_for_client = true
        force_recovery = false
        allow_recovery = true
    """)
    peer = await world.login("ann")
    for wanted in [False, True]:
        subscription = await peer.subscribe(f"opt:{wanted}", recoverable=wanted)
        assert (await subscription.events.next("subscribed")).recoverable == wanted


async def test_each_refused_subscription_has_its_code(world: World) -> None:
    await world.start("clients.max_channels = 2\n[channels.namespaces.closed]")
    peer = await world.login("ann")

    async def refusal(channel: str) -> int:
        subscription = await peer.subscribe(channel)
        return (await subscription.events.next("unsubscribed")).code

    for channel in ["closed:a", "$private", "#bob", "pair#bob,eve"]:
        assert await refusal(channel) == 103, channel
    assert await refusal("nowhere:a") == 102
    await peer.join("pair#ann,bob")
    assert await refusal("third") == 106
    with pytest.raises(centrifuge.ReplyError, match="103"):
        await peer.client.publish("#bob", peer.encode("psst"))


async def test_a_subscription_token_opens_a_private_channel_and_is_refreshed(world: World) -> None:
    api = await world.start()
    asked: asyncio.Queue[None] = asyncio.Queue()

    async def short_lived(channel: str) -> str:
        asked.put_nowait(None)
        return token("ann", ttl=2, channel=channel, info="owner", data="welcome")

    peer = await world.login("ann")
    private = await peer.subscribe("$private", get_token=short_lived)
    assert peer.decode((await private.events.next("subscribed")).data) == "welcome"
    for _ in range(3):
        await asyncio.wait_for(asked.get(), PATIENCE)
    members = (await api.presence(cent.PresenceRequest(channel="$private"))).presence
    assert [member.chan_info for member in members.values()] == ["owner"]


async def test_a_token_subscribes_its_holder_on_the_server_side(world: World) -> None:
    await world.start("clients.personal_channel = false")
    pushed = {"override": {"force_push_join_leave": {"value": True}}}
    ann = await world.login("ann", subs={"news": pushed})
    bob = await world.login("bob", channels=["news"])
    while (await ann.events.next("join")).info.user != "bob":
        pass
    await bob.client.publish("news", bob.encode("extra"))
    assert await ann.received() == "extra"
    await bob.client.disconnect()
    assert (await ann.events.next("leave")).info.user == "bob"


async def test_a_personal_channel_is_read_by_its_owner_alone(world: World) -> None:
    await world.start()
    ann, bob = await world.login("ann"), await world.login("bob")
    await world.publish("#ann", "private")
    (stored,) = (await ann.client.history("#ann", limit=-1)).publications
    assert ann.decode(stored.data) == "private"
    assert list((await ann.client.presence("#ann")).clients) == [ann.client.client_id]
    for read in [bob.client.history, bob.client.presence, bob.client.presence_stats]:
        with pytest.raises(centrifuge.ReplyError, match="103"):
            await read("#ann")


async def test_deltas_fall_back_to_whole_payloads_and_a_filter_is_refused(world: World) -> None:
    await world.start()
    peer = await world.login("ann")
    room = await peer.join("room", delta=centrifuge.DeltaType.FOSSIL, positioned=True)
    for text in ["first", "second"]:
        await world.publish("room", text, delta=True)
        assert await peer.received(room) == text
    filtered = await peer.subscribe("other", tags_filter=centrifuge.Filter.eq("k", "v"))
    assert (await filtered.events.next("unsubscribed")).code == 107
