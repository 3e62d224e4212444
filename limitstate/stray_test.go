package limitstate

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"
)

// unreliable is the answer of a provider that has no limit, some time into a sync. For 3 s of
// each minute it answers one request in 20 with a 429, and for another 3 s some or all with a 503.
func unreliable(since time.Duration, rng *rand.Rand) Reading {
	const faultEvery, faultLasts = 15 * time.Second, 3 * time.Second
	switch fault := since / faultEvery; {
	case since%faultEvery > faultLasts:
	case fault%8 == 4, fault%4 == 0 && rng.IntN(20) == 0:
		return Reading{Status: http.StatusServiceUnavailable}
	case fault%4 == 3 && rng.IntN(20) == 0:
		return Reading{Status: http.StatusTooManyRequests, Throttled: true}
	}
	return Reading{Status: http.StatusOK}
}

// With these seeds the stray throttles fit a bucket that is far too slow: a large one that seems
// to have just run out, or a small one that the earlier requests have overdrawn.
func TestStrayThrottlesDoNotStallASync(t *testing.T) {
	const requests, every, rtt = 18_000, 20 * time.Millisecond, 10 * time.Millisecond
	for _, seed := range []uint64{1, 52, 58, 84} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h, rng := newHarness(t), rand.New(rand.NewPCG(seed, 0))
			began, answered := h.now, h.now
			for done := 0; done < requests; {
				h.advance(max(0, began.Add(time.Duration(done)*every).Sub(h.now)))
				ticket, wait := h.try()
				if ticket == nil {
					h.now = wait.Until
					continue
				}
				if waited := h.now.Sub(answered); waited > 20*time.Second {
					t.Fatalf("request %d waited %v", done, waited)
				}
				h.advance(rtt)
				answered = h.now
				reading := unreliable(h.now.Sub(began), rng)
				h.ledger.Settle(h.now, ticket, reading)
				if reading.Status == http.StatusOK {
					done++
				}
			}
		})
	}
}
