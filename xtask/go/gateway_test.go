// Package clients tests the real gateway with the official Go SDK and API client.
package clients

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/centrifugal/gocent/v3"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

const (
	secret = "the secret that signs the tests' tokens"
	apiKey = "the tests' API key"
)

var baseSettings = fmt.Sprintf(`
threads = 2
listeners = [{ address = "127.0.0.1:0" }]
api.address = "127.0.0.1:0"
api.key = %q
auth.hmac_secret = %q
drain.announce = "0s"
clients.personal_channel = false
channels.default.presence = true
channels.default.join_leave = true
channels.default.allow_subscribe_for_client = true
channels.default.allow_publish_for_client = true
channels.default.allow_presence_for_client = true
channels.default.allow_history_for_client = true
`, apiKey, secret)

var listening = regexp.MustCompile(`listening.*?(127\.0\.0\.1:\d+)`)

// gateway is `neap-gateway serve` on free ports. It is killed when the test ends.
type gateway struct {
	t       *testing.T
	home    string
	stop    func(os.Signal) error
	api     *gocent.Client
	apiURL  string
	address string
	// gate guards address, and holds back clients that dial while it is locked.
	gate sync.RWMutex
}

// startGateway takes further lines of the settings file.
func startGateway(t *testing.T, settings ...string) *gateway {
	g := &gateway{t: t, home: t.TempDir()}
	file := baseSettings + strings.Join(settings, "\n")
	require.NoError(t, os.WriteFile(filepath.Join(g.home, "neap.toml"), []byte(file), 0o600))
	g.start()
	return g
}

func (g *gateway) start() {
	binary := os.Getenv("GATEWAY_BINARY")
	require.NotEmpty(g.t, binary, "run this with `cargo xtask ci go-clients`")
	process := exec.Command(binary, "serve", "--config", "neap.toml")
	// The caller's own NEAP_ variables would override the file.
	process.Dir, process.Env = g.home, []string{}
	log, err := process.StdoutPipe()
	require.NoError(g.t, err)
	process.Stderr = process.Stdout
	require.NoError(g.t, process.Start())

	listener, api, exit := newInbox[string](g.t), newInbox[string](g.t), make(chan error, 1)
	go func() {
		for lines := bufio.NewScanner(log); lines.Scan(); {
			g.t.Log(lines.Text())
			if found := listening.FindStringSubmatch(lines.Text()); found == nil {
				continue
			} else if strings.Contains(lines.Text(), "websocket") {
				listener.push(found[1])
			} else {
				api.push(found[1])
			}
		}
		exit <- process.Wait()
		close(exit)
	}()
	stop := func(signal os.Signal) error {
		_ = process.Process.Signal(signal)
		return <-exit
	}
	g.t.Cleanup(func() { _ = stop(os.Kill) })
	g.stop, g.address, g.apiURL = stop, listener.next(), "http://"+api.next()+"/api"
	g.api = gocent.New(gocent.Config{Addr: g.apiURL, Key: apiKey})
	g.api.SetHTTPClient(&http.Client{Timeout: patience})
}

// restart ends the process with signal and starts another. No client gets in until meanwhile is done.
func (g *gateway) restart(signal os.Signal, meanwhile func()) {
	g.gate.Lock()
	defer g.gate.Unlock()
	if err := g.stop(signal); signal == syscall.SIGTERM {
		require.NoError(g.t, err)
	}
	g.start()
	meanwhile()
}

func (g *gateway) publish(channel string, payloads ...string) {
	g.t.Helper()
	for _, data := range payloads {
		must(g.api.Publish(g.t.Context(), channel, []byte(data)))(g.t)
	}
}

func sign(claims jwt.MapClaims) string {
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
	if err != nil {
		panic(err)
	}
	return token
}

// soon is an expiry that leaves a token two to three seconds.
func soon() int64 {
	return time.Now().Unix() + 3
}
