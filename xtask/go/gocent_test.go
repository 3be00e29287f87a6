package clients

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/centrifugal/centrifuge-go"
	"github.com/centrifugal/gocent/v3"
	"github.com/stretchr/testify/require"
)

// apps makes the clients that gocent's calls act on.
var apps sdk = centrifuge.NewJsonClient

func TestGocentPublishesWithEachOption(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	room := apps.login(g, "ann").subscribe("room")
	offset := func(data []byte, options ...gocent.PublishOption) int {
		return int(must(g.api.Publish(t.Context(), "room", data, options...))(t).Offset)
	}
	tags := map[string]string{"Kind": "first"}
	require.Equal(t, 1, offset([]byte("1"), gocent.WithTags(tags), gocent.WithDelta(true)))
	require.Equal(t, 0, offset([]byte("2"), gocent.WithSkipHistory(true)))
	require.Equal(t, 2, offset(nil, gocent.WithB64data("Mw==")))
	require.Equal(t, 3, offset([]byte("4"), gocent.WithIdempotencyKey("key")))
	require.Equal(t, 3, offset([]byte(`"repeated"`), gocent.WithIdempotencyKey("key")))
	require.Equal(t, 4, offset([]byte("5"), gocent.WithVersion(2)))
	require.Equal(t, 4, offset([]byte(`"older"`), gocent.WithVersion(1)))
	require.Equal(t, 5, offset([]byte("6"), gocent.WithVersion(1), gocent.WithVersionEpoch("new")))
	require.Equal(t, tags, room.publications.next().Tags)
	room.requireNext("2", "3", "4", "5", "6")
}

func TestGocentBroadcastsWithAResponseForEachChannel(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	room := apps.login(g, "ann").subscribe("room")
	responses := must(g.api.Broadcast(t.Context(), []string{"nowhere:room", "room"}, []byte("7")))(t).Responses
	require.Len(t, responses, 2)
	require.Equal(t, 102, responses[0].Error.Code)
	require.EqualValues(t, 1, responses[1].Result.Offset)
	room.requireNext("7")
}

func TestGocentReadsAndRemovesHistory(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.publish("room", "1", "2", "3")
	history := func(options ...gocent.HistoryOption) (payloads []string) {
		for _, publication := range must(g.api.History(t.Context(), "room", options...))(t).Publications {
			payloads = append(payloads, string(publication.Data))
		}
		return payloads
	}
	newest := must(g.api.History(t.Context(), "room"))(t)
	require.EqualValues(t, 3, newest.Offset)
	all := gocent.WithLimit(gocent.NoLimit)
	require.Equal(t, []string{"2", "3"}, history(all, gocent.WithSince(&gocent.StreamPosition{Offset: 1, Epoch: newest.Epoch})))
	require.Equal(t, []string{"3", "2"}, history(gocent.WithLimit(2), gocent.WithReverse(true)))
	require.NoError(t, g.api.HistoryRemove(t.Context(), "room"))
	require.Empty(t, history(all))
}

func TestGocentReadsPresenceChannelsAndNodes(t *testing.T) {
	t.Parallel()
	g := startGateway(t, `node = "first"`)
	phone, laptop := apps.login(g, "ann"), apps.login(g, "ann")
	phone.subscribe("room")
	laptop.subscribe("room")
	laptop.subscribe("news")

	presence := must(g.api.Presence(t.Context(), "news"))(t).Presence
	require.Equal(t, map[string]gocent.ClientInfo{laptop.id: {User: "ann", Client: laptop.id}}, presence)
	require.Equal(t, gocent.PresenceStatsResult{NumUsers: 1, NumClients: 2}, must(g.api.PresenceStats(t.Context(), "room"))(t))
	channels := func(options ...gocent.ChannelsOption) []string {
		return slices.Sorted(maps.Keys(must(g.api.Channels(t.Context(), options...))(t).Channels))
	}
	require.Equal(t, []string{"news", "room"}, channels())
	require.Equal(t, []string{"room"}, channels(gocent.WithPattern("r*")))
	nodes := must(g.api.Info(t.Context()))(t).Nodes
	require.Len(t, nodes, 1)
	require.Equal(t, []any{"first", 2, 1, 2}, []any{nodes[0].Name, nodes[0].NumClients, nodes[0].NumUsers, nodes[0].NumChannels})
}

func TestGocentSubscribesAndUnsubscribesOneClient(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	phone, laptop := apps.login(g, "ann"), apps.login(g, "ann")
	first := must(g.api.Publish(t.Context(), "news", []byte("1")))(t)
	g.publish("news", "2")

	require.NoError(t, g.api.Subscribe(t.Context(), "news", "ann",
		gocent.WithSubscribeClient(phone.id),
		gocent.WithSubscribeData(json.RawMessage(`"welcome"`)),
		gocent.WithSubscribeInfo(json.RawMessage(`"reader"`)),
		gocent.WithRecoverSince((*gocent.StreamPosition)(&first))))
	require.Equal(t, `"welcome"`, string(phone.subscribed.next().Data))
	require.Equal(t, "2", string(phone.publications.next().Data))
	presence := must(g.api.Presence(t.Context(), "news"))(t).Presence
	require.Len(t, presence, 1)
	require.Equal(t, `"reader"`, string(presence[phone.id].ChanInfo))

	news := laptop.subscribe("news")
	require.NoError(t, g.api.Unsubscribe(t.Context(), "news", "ann", gocent.WithUnsubscribeClient(phone.id)))
	require.Equal(t, "news", phone.unsubscribed.next().Channel)
	g.publish("news", "3")
	news.requireNext("3")
}

// These options have no JSON tags, so gocent sends `Disconnect` and `ClientWhitelist`.
func TestGocentDisconnectsOnlyTheClientsThatItMeans(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	phone, laptop, tablet := apps.login(g, "ann"), apps.login(g, "ann"), apps.login(g, "ann")
	banned := gocent.WithDisconnect(&gocent.Disconnect{Code: 4501, Reason: "banned"})
	require.NoError(t, g.api.Disconnect(t.Context(), "ann", banned, gocent.WithDisconnectClient(phone.id)))
	require.Equal(t, centrifuge.DisconnectedEvent{Code: 4501, Reason: "banned"}, phone.disconnected.next())
	require.NoError(t, g.api.Disconnect(t.Context(), "ann", gocent.WithDisconnectClientWhitelist([]string{tablet.id})))
	require.EqualValues(t, 3503, laptop.disconnected.next().Code)
	tablet.requireUndisturbed()
}

func TestGocentsPipeRunsEveryMethodInOrderAndPastAnError(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	ann := apps.login(g, "ann")
	pipe := g.api.Pipe()
	require.NoError(t, errors.Join(
		pipe.AddPublish("nowhere:room", []byte("1")),
		pipe.AddSubscribe("room", "ann"),
		pipe.AddPublish("room", []byte("2")),
		pipe.AddBroadcast([]string{"room"}, []byte("3")),
		pipe.AddHistory("room", gocent.WithLimit(1)),
		pipe.AddHistoryRemove("room"),
		pipe.AddPresence("room"),
		pipe.AddPresenceStats("room"),
		pipe.AddChannels(),
		pipe.AddInfo(),
		pipe.AddUnsubscribe("room", "ann"),
		pipe.AddDisconnect("ann")))
	replies := must(g.api.SendPipe(t.Context(), pipe))(t)
	require.Equal(t, 102, replies[0].Error.Code)
	for index, part := range []string{
		`{}`, `"offset":1`, `"offset":2`, `"data":2`, `{}`, ann.id, `"num_users":1`, `"room"`, `"nodes"`, `{}`, `{}`,
	} {
		require.Contains(t, string(replies[index+1].Result), part)
	}
	require.EqualValues(t, 3503, ann.disconnected.next().Code)
}

func TestGocentTellsAWrongKeyFromAFailedCall(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	stranger := gocent.New(gocent.Config{Addr: g.apiURL, Key: "wrong", HTTPClient: &http.Client{Timeout: patience}})
	_, err := stranger.Info(t.Context())
	var status gocent.ErrStatusCode
	require.ErrorAs(t, err, &status)
	require.Equal(t, http.StatusUnauthorized, status.Code)

	var failure *gocent.Error
	require.ErrorAs(t, g.api.HistoryRemove(t.Context(), "nowhere:room"), &failure)
	require.Equal(t, 102, failure.Code)
}
