package clients

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience is how long a test waits for what should come at once.
const patience = time.Minute

// inbox keeps events until a test asks for them.
type inbox[T any] struct {
	t     *testing.T
	items chan T
}

func newInbox[T any](t *testing.T) inbox[T] {
	return inbox[T]{t, make(chan T, 1000)}
}

func record[T any, Handler ~func(T)](t *testing.T, on func(Handler)) inbox[T] {
	events := newInbox[T](t)
	on(events.push)
	return events
}

func (i inbox[T]) push(item T) {
	i.items <- item
}

func (i inbox[T]) next() (item T) {
	i.t.Helper()
	select {
	case item = <-i.items:
	case <-time.After(patience):
		require.FailNow(i.t, fmt.Sprintf("still waiting for a %T", item))
	}
	return item
}

// must gives a call's result, or fails the test. Go lets no other argument stand beside a call with two results.
func must[T any](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return result
	}
}
