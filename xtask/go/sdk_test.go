package clients

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/centrifugal/centrifuge-go"
	"github.com/centrifugal/gocent/v3"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

func TestAPublicationReachesSubscribersAndHistory(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t)
		ann := sdk.connect(g, centrifuge.Config{Token: sign(jwt.MapClaims{"sub": "ann", "info": "Ann"})})
		room := sdk.login(g, "bob").subscribe("room")
		for _, data := range []string{`"one"`, `"two"`, `"three"`} {
			must(ann.Publish(t.Context(), "room", []byte(data)))(t)
		}
		first := room.publications.next().Publication
		require.Equal(t, []any{`"one"`, uint64(1)}, []any{string(first.Data), first.Offset})
		require.Equal(t, []string{"ann", ann.id, `"Ann"`}, []string{first.Info.User, first.Info.Client, string(first.Info.ConnInfo)})
		room.requireNext(`"two"`, `"three"`)

		all := must(room.History(t.Context(), centrifuge.WithHistoryLimit(-1)))(t)
		require.Len(t, all.Publications, 3)
		require.Equal(t, first, all.Publications[0])
		since := centrifuge.WithHistorySince(&centrifuge.StreamPosition{Offset: 1, Epoch: all.Epoch})
		page := must(room.History(t.Context(), since, centrifuge.WithHistoryLimit(1)))(t)
		require.Equal(t, all.Publications[1:2], page.Publications)
	})
}

func TestPresenceFollowsJoinsAndLeaves(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t)
		room := sdk.login(g, "ann").subscribe("room", centrifuge.SubscriptionConfig{JoinLeave: true})
		require.Equal(t, "ann", room.joins.next().User)
		bob := sdk.login(g, "bob")
		bobsRoom := bob.subscribe("room")
		require.Equal(t, bob.id, room.joins.next().Client)
		require.Equal(t, "bob", must(room.Presence(t.Context()))(t).Clients[bob.id].User)
		require.Equal(t, 2, must(room.PresenceStats(t.Context()))(t).NumUsers)

		require.NoError(t, bobsRoom.Unsubscribe())
		require.Equal(t, bob.id, room.leaves.next().Client)
		require.Equal(t, 1, must(room.PresenceStats(t.Context()))(t).NumClients)
	})
}

func TestRefusalsStopTheSDK(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t)
		require.EqualValues(t, 3500, sdk.dial(g, centrifuge.Config{Token: "no token"}).disconnected.next().Code)
		ann := sdk.login(g, "ann")
		require.EqualValues(t, 102, ann.request("nowhere:room").unsubscribed.next().Code)
		require.EqualValues(t, 103, ann.request("$private").unsubscribed.next().Code)
	})
}

// The backend's structs have no tags, so its replies have capitals and nulls.
func TestAGoBackendAnswersAndRefusesCalls(t *testing.T) {
	type payload struct{ Data json.RawMessage }
	type refusal struct{ Code int }
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call struct {
			User, Method string
			Data         json.RawMessage
		}
		var reply struct {
			Result *payload
			Error  *refusal
		}
		if json.NewDecoder(r.Body).Decode(&call) == nil && call.Method == "echo" {
			reply.Result = &payload{fmt.Appendf(nil, "[%q,%s]", call.User, call.Data)}
		} else {
			reply.Error = &refusal{403}
		}
		_ = json.NewEncoder(w).Encode(reply)
	}))
	t.Cleanup(backend.Close)

	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		ann := sdk.login(startGateway(t, fmt.Sprintf(`backend = { rpc = %q, timeout = "1m" }`, backend.URL)), "ann")
		require.Equal(t, `["ann",7]`, string(must(ann.RPC(t.Context(), "echo", []byte("7")))(t).Data))
		_, err := ann.RPC(t.Context(), "other", []byte("7"))
		var refused *centrifuge.Error
		require.ErrorAs(t, err, &refused)
		require.EqualValues(t, 403, refused.Code)
	})
}

func TestBothKindsOfSubscriptionRecoverAfterADrainButNotAfterACrash(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t)
		ann := sdk.connect(g, centrifuge.Config{Token: sign(jwt.MapClaims{"sub": "ann", "channels": []string{"news"}})})
		require.Equal(t, "news", ann.subscribed.next().Channel)
		room := ann.subscribe("room")
		g.publish("room", "1")
		g.publish("news", "1")

		g.restart(syscall.SIGTERM, func() {
			g.publish("room", "2", "3")
			g.publish("news", "2")
		})
		require.EqualValues(t, 3001, ann.connecting.next().Code)
		require.True(t, room.subscribed.next().Recovered)
		require.True(t, ann.subscribed.next().Recovered)
		g.publish("room", "4")
		room.requireNext("1", "2", "3", "4")
		require.Equal(t, "1", string(ann.publications.next().Data))
		require.Equal(t, "2", string(ann.publications.next().Data))

		g.restart(syscall.SIGKILL, func() { g.publish("room", "5") })
		again := room.subscribed.next()
		require.True(t, again.WasRecovering)
		require.False(t, again.Recovered)
		require.False(t, ann.subscribed.next().Recovered)
	})
}

func TestCutsUnderASteadyStreamCauseNoGapAndNoDuplicate(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t)
		ann := sdk.login(g, "ann")
		room := ann.subscribe("room")
		var sent []string
		publish := func() {
			for range 20 {
				sent = append(sent, fmt.Sprint(len(sent)))
				g.publish("room", sent[len(sent)-1])
			}
		}
		for range 5 {
			publish()
			ann.offline(publish)
			// These race with the recovery.
			publish()
			require.True(t, room.subscribed.next().Recovered)
		}
		room.requireNext(sent...)
	})
}

func TestStateIsLoadedAgainOnlyWhenRecoveryFails(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t, "channels.default.history_size = 2")
		ann, loads := sdk.login(g, "ann"), newInbox[uint64](t)
		room := ann.subscribe("room", centrifuge.SubscriptionConfig{
			GetState: func(centrifuge.SubscriptionGetStateEvent) (centrifuge.StreamPosition, error) {
				top, err := g.api.History(t.Context(), "room")
				loads.push(top.Offset)
				return centrifuge.StreamPosition{Offset: top.Offset, Epoch: top.Epoch}, err
			},
		})
		require.EqualValues(t, 0, loads.next())
		ann.offline(func() { g.publish("room", "1", "2") })
		require.True(t, room.subscribed.next().Recovered)
		room.requireNext("1", "2")
		ann.offline(func() { g.publish("room", "3", "4", "5") })
		require.True(t, room.subscribed.next().Recovered)
		require.EqualValues(t, 5, loads.next())
	})
}

func TestAServerSideSubscriptionHearsJoinsAndLeaves(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t, "channels.default.force_push_join_leave = true")
		ann := sdk.login(g, "ann")
		require.NoError(t, g.api.Subscribe(t.Context(), "room", "ann"))
		require.Equal(t, "room", ann.subscribed.next().Channel)
		require.Equal(t, ann.id, ann.joins.next().Client)
		bob := sdk.login(g, "bob")
		bob.subscribe("room")
		require.Equal(t, bob.id, ann.joins.next().Client)
		bob.Close()
		require.Equal(t, bob.id, ann.leaves.next().Client)
	})
}

func TestTokensAreRefreshedOnTheSameConnection(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		forConnection, forChannel := newInbox[string](t), newInbox[string](t)
		// The connection also outlives a ping's timeout, so the SDK's pongs must count.
		g := startGateway(t, `clients.ping_interval = "1s"`, `clients.pong_timeout = "3s"`)
		ann := sdk.connect(g, centrifuge.Config{
			Token: sign(jwt.MapClaims{"sub": "ann", "exp": 1}),
			GetToken: func(centrifuge.ConnectionTokenEvent) (string, error) {
				forConnection.push("ann")
				return sign(jwt.MapClaims{"sub": "ann", "exp": soon()}), nil
			},
		})
		require.ErrorContains(t, ann.errors.next().Error, "109")
		room := ann.subscribe("$room", centrifuge.SubscriptionConfig{
			GetToken: func(event centrifuge.SubscriptionTokenEvent) (string, error) {
				forChannel.push(event.Channel)
				return sign(jwt.MapClaims{"sub": "ann", "channel": event.Channel, "exp": soon()}), nil
			},
		})
		// The SDK asks for a third token only if the gateway has accepted the second.
		for range 3 {
			forConnection.next()
			forChannel.next()
		}
		ann.requireUndisturbed()
		require.Empty(t, room.subscribed.items)
		require.Empty(t, room.unsubscribed.items)
	})
}

// With an OnError handler, the SDK deadlocks on a temporary error to a refresh.
func TestARefreshWhileTheKeyServerIsOutReconnects(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		public, private, err := ed25519.GenerateKey(nil)
		require.NoError(t, err)
		var isUp atomic.Bool
		keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !isUp.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))
		}))
		t.Cleanup(keys.Close)

		g := startGateway(t, fmt.Sprintf("auth.jwks_url = %q", keys.URL))
		ann := sdk.connect(g, centrifuge.Config{
			Token: sign(jwt.MapClaims{"sub": "ann", "exp": soon()}),
			GetToken: func(centrifuge.ConnectionTokenEvent) (string, error) {
				return jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{"sub": "ann"}).SignedString(private)
			},
		})
		require.EqualValues(t, 3004, ann.connecting.next().Code)
		isUp.Store(true)
		require.NotEqual(t, ann.id, ann.connected.next().ClientID)
	})
}

func TestTheSDKReconnectsAfterAMessageThatIsTooLong(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		ann := sdk.login(startGateway(t, `clients.max_message = "1KiB"`), "ann")
		_, err := ann.Publish(t.Context(), "room", fmt.Appendf(nil, "%q", strings.Repeat("a", 2000)))
		require.ErrorIs(t, err, centrifuge.ErrClientDisconnected)
		// The SDK reports close code 1009 as 3.
		require.EqualValues(t, 3, ann.connecting.next().Code)
		require.NotEqual(t, ann.id, ann.connected.next().ClientID)
	})
}

func TestDeltasRebuildEveryPayloadAlsoInARecovery(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		// The two letters share their first byte, so a careless delta would cut one in half.
		var versions []string
		for index, letter := range []string{"é", "è", "é", "è", "é", "è"} {
			text := strings.Repeat("ünchanged ", 500)
			versions = append(versions, fmt.Sprintf(`{"text":"%s","version":%d}`, text+letter+text, index))
		}
		g := startGateway(t, `channels.default.allowed_delta_types = ["fossil"]`)
		ann := sdk.login(g, "ann")
		room := ann.subscribe("room", centrifuge.SubscriptionConfig{Delta: centrifuge.DeltaTypeFossil})
		g.publish("room", versions[:3]...)
		room.requireNext(versions[:3]...)
		require.Less(t, int(ann.bytesRead.Load()), 2*len(versions[0]))

		g.restart(syscall.SIGTERM, func() { g.publish("room", versions[3:5]...) })
		require.True(t, room.subscribed.next().Recovered)
		g.publish("room", versions[5])
		room.requireNext(versions[3:]...)
	})
}

func TestCompressionShortensAPublicationForThoseWhoAsk(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t, "clients.compression = true")
		ann := sdk.connect(g, centrifuge.Config{Token: sign(jwt.MapClaims{"sub": "ann"}), EnableCompression: true})
		bob := sdk.login(g, "bob")
		annsRoom, bobsRoom := ann.subscribe("room"), bob.subscribe("room")
		text := fmt.Sprintf("%q", strings.Repeat("the same words again ", 2000))
		// The second message fails if either side keeps its context.
		for range 2 {
			must(annsRoom.Publish(t.Context(), []byte(text)))(t)
			annsRoom.requireNext(text)
			bobsRoom.requireNext(text)
		}
		require.Less(t, int(ann.bytesRead.Load()), len(text)/10)
		require.Greater(t, int(bob.bytesRead.Load()), 2*len(text))
	})
}

func TestAFilterPassesOnlyMatchingTags(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t, "channels.default.allow_tags_filter = true")
		filter := centrifuge.FilterAnd(centrifuge.FilterGt("price", "9"), centrifuge.FilterNot(centrifuge.FilterIn("price", "11")))
		room := sdk.login(g, "ann").subscribe("room", centrifuge.SubscriptionConfig{TagsFilter: filter})
		for _, price := range []string{"9", "10", "11", "12"} {
			must(g.api.Publish(t.Context(), "room", []byte(price), gocent.WithTags(map[string]string{"price": price})))(t)
		}
		room.requireNext("10", "12")
	})
}

func TestCompactedPushesReachTheRightSubscriptionAlsoAfterACut(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, sdk sdk) {
		g := startGateway(t, "channels.default.allow_channel_compaction = true")
		ann := sdk.login(g, "ann")
		first, second := strings.Repeat("a", 250), strings.Repeat("b", 250)
		one, two := ann.subscribe(first), ann.subscribe(second, centrifuge.SubscriptionConfig{JoinLeave: true})
		require.Equal(t, ann.id, two.joins.next().Client)
		requireCompacted := func() {
			g.publish(second, "2")
			two.requireNext("2")
			before := ann.bytesRead.Load()
			g.publish(first, "1")
			one.requireNext("1")
			require.Less(t, int(ann.bytesRead.Load()-before), len(first))
		}
		requireCompacted()

		ann.offline(func() { g.publish(first, "0") })
		one.requireNext("0")
		require.Equal(t, ann.id, two.joins.next().Client)
		requireCompacted()
	})
}
