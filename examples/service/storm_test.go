package main

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/tests/testnet"
)

var rounds = flag.Int("rounds", 20, "how many servers to stop, and clients to close, at a random moment")

// moment is a time within which a new link is set up and moves to shared memory.
func moment() time.Duration { return rand.N(4 * time.Millisecond) }

func TestAServerThatStopsAtAnyMomentAnswersOrRefuses(t *testing.T) {
	for range *rounds {
		t.Run("", func(t *testing.T) {
			s := startWork(t, greet)
			var callers sync.WaitGroup
			for range 4 {
				room, err := s.client.Alloc(100, cm.Local)
				require.NoError(t, err)
				callers.Go(func() {
					var err error
					for ctx := testnet.Context(t); err == nil; {
						_, err = call(ctx, s.client, s.addr, "", room)
					}
					assert.ErrorIs(t, err, cm.ErrRefused)
				})
			}
			time.Sleep(moment())
			s.drain(t)
			callers.Wait()
			assert.Zero(t, s.client.Stats().Links.StepsDown)
		})
	}
}

func TestAClientThatGivesUpAndExitsAtAnyMomentRaisesNoAlarm(t *testing.T) {
	for range *rounds {
		t.Run("", func(t *testing.T) {
			s := startWork(t, greet)
			ctx, cancel := context.WithTimeout(t.Context(), moment())
			defer cancel()
			var err error
			for err == nil {
				_, err = call(ctx, s.client, s.addr, "", s.room)
				err = errors.Join(err, ctx.Err())
			}
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NoError(t, s.client.Close())
			s.drain(t)
		})
	}
}
