package clients

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/centrifugal/centrifuge-go"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

// sdk makes clients of one encoding.
type sdk func(endpoint string, config centrifuge.Config) *centrifuge.Client

func inBothEncodings(t *testing.T, test func(*testing.T, sdk)) {
	t.Parallel()
	for name, sdk := range map[string]sdk{"json": centrifuge.NewJsonClient, "protobuf": centrifuge.NewProtobufClient} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, sdk)
		})
	}
}

// client keeps the SDK's events. Those about channels are for server-side subscriptions.
type client struct {
	*centrifuge.Client
	t            *testing.T
	id           string
	gateway      *gateway
	socket       atomic.Value
	bytesRead    atomic.Int64
	connecting   inbox[centrifuge.ConnectingEvent]
	connected    inbox[centrifuge.ConnectedEvent]
	disconnected inbox[centrifuge.DisconnectedEvent]
	errors       inbox[centrifuge.ErrorEvent]
	subscribed   inbox[centrifuge.ServerSubscribedEvent]
	unsubscribed inbox[centrifuge.ServerUnsubscribedEvent]
	publications inbox[centrifuge.ServerPublicationEvent]
	joins        inbox[centrifuge.ServerJoinEvent]
	leaves       inbox[centrifuge.ServerLeaveEvent]
}

// dial starts to connect. The client follows the gateway to the port that it has after a restart.
func (newClient sdk) dial(g *gateway, config centrifuge.Config) *client {
	t := g.t
	c := &client{t: t, gateway: g}
	config.ReadTimeout, config.WriteTimeout, config.HandshakeTimeout = patience, patience, patience
	config.MinReconnectDelay, config.MaxReconnectDelay = 50*time.Millisecond, 500*time.Millisecond
	config.NetDialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		g.gate.RLock()
		defer g.gate.RUnlock()
		conn, err := new(net.Dialer).DialContext(ctx, network, g.address)
		if err != nil {
			return nil, err
		}
		c.socket.Store(conn)
		return countingConn{conn, &c.bytesRead}, nil
	}
	c.Client = newClient("ws://127.0.0.1/connection/websocket", config)
	c.connecting, c.connected = record(t, c.OnConnecting), record(t, c.OnConnected)
	c.disconnected, c.errors = record(t, c.OnDisconnected), record(t, c.OnError)
	c.subscribed, c.unsubscribed = record(t, c.OnSubscribed), record(t, c.OnUnsubscribed)
	c.publications, c.joins, c.leaves = record(t, c.OnPublication), record(t, c.OnJoin), record(t, c.OnLeave)
	t.Cleanup(c.Close)
	require.NoError(t, c.Connect())
	c.connecting.next()
	return c
}

func (newClient sdk) connect(g *gateway, config centrifuge.Config) *client {
	c := newClient.dial(g, config)
	c.id = c.connected.next().ClientID
	return c
}

func (newClient sdk) login(g *gateway, user string) *client {
	return newClient.connect(g, centrifuge.Config{Token: sign(jwt.MapClaims{"sub": user})})
}

// offline cuts the connection as a network would, and lets the SDK return once meanwhile is done.
func (c *client) offline(meanwhile func()) {
	func() {
		c.gateway.gate.Lock()
		defer c.gateway.gate.Unlock()
		require.NoError(c.t, c.socket.Load().(net.Conn).Close())
		c.connecting.next()
		meanwhile()
	}()
	c.id = c.connected.next().ClientID
}

// requireUndisturbed fails unless the first connection still answers.
func (c *client) requireUndisturbed() {
	c.t.Helper()
	must(c.PresenceStats(c.t.Context(), "any"))(c.t)
	require.Empty(c.t, c.connecting.items)
	require.Empty(c.t, c.disconnected.items)
}

type countingConn struct {
	net.Conn
	bytesRead *atomic.Int64
}

func (c countingConn) Read(buffer []byte) (int, error) {
	count, err := c.Conn.Read(buffer)
	c.bytesRead.Add(int64(count))
	return count, err
}

type subscription struct {
	*centrifuge.Subscription
	subscribed   inbox[centrifuge.SubscribedEvent]
	unsubscribed inbox[centrifuge.UnsubscribedEvent]
	publications inbox[centrifuge.PublicationEvent]
	joins        inbox[centrifuge.JoinEvent]
	leaves       inbox[centrifuge.LeaveEvent]
}

// request starts to subscribe.
func (c *client) request(channel string, config ...centrifuge.SubscriptionConfig) subscription {
	t := c.t
	s := subscription{Subscription: must(c.NewSubscription(channel, config...))(t)}
	s.subscribed, s.unsubscribed = record(t, s.OnSubscribed), record(t, s.OnUnsubscribed)
	s.publications, s.joins, s.leaves = record(t, s.OnPublication), record(t, s.OnJoin), record(t, s.OnLeave)
	require.NoError(t, s.Subscribe())
	return s
}

func (c *client) subscribe(channel string, config ...centrifuge.SubscriptionConfig) subscription {
	s := c.request(channel, config...)
	s.subscribed.next()
	return s
}

// requireNext fails unless the next publications have these payloads.
func (s subscription) requireNext(payloads ...string) {
	s.publications.t.Helper()
	for _, data := range payloads {
		require.Equal(s.publications.t, data, string(s.publications.next().Data))
	}
}
