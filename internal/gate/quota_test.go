package gate_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotagate/quotagate/internal/fakeprovider"
	"github.com/quotagate/quotagate/internal/gate"
	"github.com/quotagate/quotagate/internal/pacer"
	"github.com/quotagate/quotagate/internal/testutil/expect"
	"github.com/quotagate/quotagate/internal/testutil/gatetest"
	"github.com/quotagate/quotagate/limitstate"
)

const ms = time.Millisecond

// published returns a provider that reports fixed windows of n requests.
func published(n int, window time.Duration) *fakeprovider.Provider {
	return fakeprovider.New(fakeprovider.Config{
		Limits: []fakeprovider.Limit{{N: n, Window: window}}, Headers: fakeprovider.EpochHeaders, RetryAfter: true,
		ReplyDelay: fakeprovider.Span{Min: 10 * ms, Max: 50 * ms},
	})
}

func wantNoThrottles(t *testing.T, p *fakeprovider.Provider) {
	t.Helper()
	if s := p.Stats(); s.Throttled > 0 {
		t.Errorf("%d of %d requests were throttled", s.Throttled, s.Received)
	}
}

func wantRefusal(t *testing.T, r gatetest.Result, cause limitstate.Cause, at, retryAfter time.Duration) {
	t.Helper()
	refusal := wantError[*pacer.Refusal](t, r)
	expect.Equal(t, "the refusal's cause", refusal.Cause, cause)
	expect.Equal(t, "the refusal's time", r.At, at)
	expect.Equal(t, "Retry-After", refusal.RetryAfter, retryAfter)
}

func TestEightyFiveOfAPublishedHundredAreSentInAWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := published(100, time.Minute)
		g := gatetest.Watch(provider)
		wantStatus(t, 200, g.Many(200, "/staff")...)
		expect.Equal(t, "sends in the first window", g.SentBefore(time.Minute), 85)
		expect.Equal(t, "sends in two windows", g.SentBefore(2*time.Minute), 170)
		if got := g.SentBefore(time.Second); got != 43 {
			t.Errorf("%d went back to back, want half of 85", got)
		}
		wantNoThrottles(t, provider)
	})
}

func TestExactlyTheLimitGoesAtOnce(t *testing.T) {
	for name, newRig := range map[string]func() *gatetest.Rig{
		"configured": func() *gatetest.Rig { return gatetest.Script(statuses(200), allAtOnce, limit(20, time.Minute)) },
		"learned":    func() *gatetest.Rig { return gatetest.Watch(published(20, time.Minute), allAtOnce) },
	} {
		runCase(t, name, func(t *testing.T) {
			g := newRig()
			wantStatus(t, 200, g.Many(25, "/staff")...)
			expect.Equal(t, "sends at once", g.SentBefore(time.Second), 20)
			expect.Equal(t, "sends in the window", g.SentBefore(time.Minute), 20)
		})
	}
}

func TestSendsPastTheBurstAreEvenlySpaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(statuses(200), noHeadroom, limit(4, time.Second))
		g.Many(7, "/staff")
		wantSendsAt(t, g, 0, 0, 250*ms, 500*ms, 1000*ms, 1250*ms, 1500*ms)
	})
}

func TestDailyQuotaDoesNotSlowASyncThatFitsInIt(t *testing.T) {
	for name, newRig := range map[string]func() *gatetest.Rig{
		"configured": func() *gatetest.Rig { return gatetest.Script(statuses(200), limit(1000, 24*time.Hour)) },
		"learned":    func() *gatetest.Rig { return gatetest.Watch(published(1000, 24*time.Hour), maxWait(time.Hour)) },
	} {
		runCase(t, name, func(t *testing.T) {
			results := newRig().Many(700, "/staff")
			wantStatus(t, 200, results...)
			wantBetween(t, "the sync", results[699].At, time.Second, 65*time.Second)
		})
	}
}

func TestSpreadingNeverCausesARefusal(t *testing.T) {
	for name, tt := range map[string]struct {
		newRig func() *gatetest.Rig
		n      int
	}{
		"learned": {func() *gatetest.Rig { return gatetest.Watch(published(100, time.Minute), maxWait(2*time.Second)) }, 85},
		"configured": {func() *gatetest.Rig {
			return gatetest.Script(statuses(200), limit(100, time.Minute), maxWait(2*time.Second))
		}, 85},
		"over three windows": {func() *gatetest.Rig {
			return gatetest.Script(statuses(200), limit(100, time.Minute), maxWait(125*time.Second))
		}, 255},
	} {
		runCase(t, name, func(t *testing.T) {
			wantStatus(t, 200, tt.newRig().Many(tt.n, "/staff")...)
		})
	}
}

func TestWhatCannotGoInTimeIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(statuses(200), allAtOnce, limit(2, time.Minute), maxWait(90*time.Second))
		var results []func() gatetest.Result
		for i := range 5 {
			results = append(results, background(func() gatetest.Result { return g.Get(fmt.Sprintf("/route%c", 'a'+i)) }))
			synctest.Wait()
		}
		wantRefusal(t, results[4](), limitstate.CauseLimit, 0, 2*time.Minute)
		wantStatus(t, 200, results[2](), results[3]())
		wantSendsAt(t, g, 0, 0, time.Minute, time.Minute)
	})
}

func TestBacklogIsRefusedOnceTheQuotaIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Watch(published(10, time.Hour), allAtOnce)
		results := g.Many(30, "/staff")
		refused := 0
		for _, r := range results {
			if refusal, ok := errors.AsType[*pacer.Refusal](r.Err); ok {
				refused++
				wantBetween(t, "Retry-After", refusal.RetryAfter, time.Hour-time.Second, time.Hour+time.Second)
			}
		}
		expect.Equal(t, "refusals", refused, 20)
		wantAtMost(t, "the last answer", results[29].At, time.Second)
	})
}

func TestRefuseLateWaitsFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(statuses(200), limit(1, time.Hour), func(r *gate.Rules) { r.RefuseLate = true })
		g.Get("/staff")
		wantRefusal(t, g.Get("/staff"), limitstate.CauseLimit, 3*time.Minute, 57*time.Minute)
	})
}

func TestEmptyQuotaWaitsForAResetInEpochMilliseconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reset := strconv.FormatInt(time.Now().Add(12345*ms).UnixMilli(), 10)
		g := gatetest.Script(func(int, *http.Request) (*http.Response, error) {
			return reply(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset)
		})
		wantStatus(t, 200, g.Get("/staff"), g.Get("/staff"))
		wantSendsAt(t, g, 0, 12345*ms)
	})
}

func TestLateResponseDoesNotRaiseRemaining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(func(n int, _ *http.Request) (*http.Response, error) {
			if n == 1 {
				time.Sleep(time.Second) // Remaining: 1 arrives after Remaining: 0
			}
			return reply(200, "X-RateLimit-Limit", "3", "X-RateLimit-Remaining", strconv.Itoa(2-n%3), "X-RateLimit-Reset", "30")
		}, allAtOnce)
		wantStatus(t, 200, g.Many(4, "/staff")...)
		wantSendsAt(t, g, 0, 0, 0, 30*time.Second+rounding)
	})
}

func TestColdStartIsOneProbeForEachScope(t *testing.T) {
	const s = time.Second
	for name, tt := range map[string]struct {
		vary func(*http.Request, *gate.Rules)
		want []time.Duration
	}{
		"named scopes": {func(r *http.Request, rules *gate.Rules) { rules.Scope = r.Header.Get("X-Api-Key") }, []time.Duration{0, 0, s, s, s, s}},
		// Two credentials may share a quota, so each route has one probe for both.
		"credentials": {nil, []time.Duration{0, s, s, s, 2 * s, 2 * s}},
	} {
		runCase(t, name, func(t *testing.T) {
			g := gatetest.Script(func(int, *http.Request) (*http.Response, error) {
				time.Sleep(s)
				return reply(200, "RateLimit-Limit", "100", "RateLimit-Remaining", "90", "RateLimit-Reset", "60")
			})
			g.Vary = tt.vary
			var results []func() gatetest.Result
			for _, token := range []string{"a", "b"} {
				for _, path := range []string{"/staff", "/runs", "/taxes"} {
					results = append(results, background(func() gatetest.Result { return g.Get(path, "X-Api-Key", token) }))
				}
			}
			for _, r := range results {
				wantStatus(t, 200, r())
			}
			wantSendsAt(t, g, tt.want...)
		})
	}
}

func TestSlowProbeHoldsTheOthersForFiveSecondsAndThenTen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(func(int, *http.Request) (*http.Response, error) {
			time.Sleep(50 * time.Second)
			return reply(200)
		})
		g.Many(3, "/staff")
		wantSendsAt(t, g, 0, 5*time.Second, 15*time.Second)
	})
}

func TestRequestWhoseClientLeftIsNeverSentAndSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(statuses(200), limit(1, time.Minute))
		g.Get("/staff")
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		r := g.Do(ctx, "POST /payments", "{}")
		if !errors.Is(r.Err, context.DeadlineExceeded) {
			t.Errorf("error = %v, want the context's", r.Err)
		}
		wantStatus(t, 200, g.Get("/staff"))
		wantSendsAt(t, g, 0, time.Minute)
	})
}

func TestReadingCountsEvenIfTheClientLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(func(_ int, r *http.Request) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			if r.Context().Err() != nil {
				return nil, r.Context().Err()
			}
			return reply(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30")
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		g.Do(ctx, "GET /staff", "")
		g.Get("/staff")
		wantSendsAt(t, g, 0, 32*time.Second+rounding)
	})
}

func TestChangedLimitsApplyToWaitingRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(statuses(200), allAtOnce, limit(2, time.Minute))
		done := background(func() gatetest.Result { return g.Many(4, "/staff")[3] })
		time.Sleep(10 * time.Second)
		g.Configure(allAtOnce, limit(3, time.Minute))
		g.Provider.Reconsider()
		wantStatus(t, 200, done())
		wantSendsAt(t, g, 0, 0, 10*time.Second, time.Minute)
	})
}

func TestCloseRefusesWaitersAndLetsSendsFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(func(int, *http.Request) (*http.Response, error) {
			time.Sleep(3 * time.Second)
			return reply(200)
		})
		time.AfterFunc(time.Second, g.Provider.Close)
		results := g.Many(2, "/staff")
		wantRefusal(t, results[0], pacer.CauseShutdown, time.Second, time.Second)
		wantStatus(t, 200, results[1])
		wantRefusal(t, g.Get("/staff"), pacer.CauseShutdown, 3*time.Second, time.Second)
	})
}

func TestAThousandWaitersLogOnePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(func(n int, _ *http.Request) (*http.Response, error) {
			return reply(200, "X-RateLimit-Limit", "5000", "X-RateLimit-Remaining", strconv.Itoa(min(n, 1)*4000), "X-RateLimit-Reset", "20")
		}, allAtOnce)
		wantStatus(t, 200, g.Many(1000, "/staff/17?token=s3cret")...)
		want := gatetest.Event{Msg: "pause", Provider: "test", Route: "GET /staff/*", Cause: "quota_spent", Wait: 20*time.Second + rounding + 20*time.Second/5000}
		expect.Equal(t, "the event", onlyEvent(t, g, "pause"), want)
	})
}

// minuteWithNoReset allows 60 requests a minute. Like Xero, it reports what is left, but not
// when that comes back. latency gives a request's time before and after it is counted.
func minuteWithNoReset(t *testing.T, expired func(now, sent time.Duration) bool, latency func() (in, out time.Duration)) gatetest.Transport {
	t.Helper()
	var mu sync.Mutex
	var counted []time.Duration
	start := time.Now()
	return func(*http.Request) (*http.Response, error) {
		in, out := latency()
		time.Sleep(in)
		mu.Lock()
		now := time.Since(start)
		counted = append(slices.DeleteFunc(counted, func(sent time.Duration) bool { return expired(now, sent) }), now)
		left := 60 - len(counted)
		mu.Unlock()
		if left < 0 {
			t.Errorf("throttled at %v", now)
		}
		time.Sleep(out)
		return reply(200, "X-MinLimit-Remaining", strconv.Itoa(left))
	}
}

func slidingMinute(now, sent time.Duration) bool { return now-sent >= time.Minute }

func TestQuotaWithNoResetLosesNoWindowToAProbeThatCameTooSoon(t *testing.T) {
	for name, expired := range map[string]func(now, sent time.Duration) bool{
		"sliding": slidingMinute,
		"fixed":   func(now, sent time.Duration) bool { return now/time.Minute > sent/time.Minute },
		"fixed, offset": func(now, sent time.Duration) bool {
			return (now+40*time.Second)/time.Minute > (sent+40*time.Second)/time.Minute
		},
		"fixed, at once": func(now, sent time.Duration) bool { return (now+59950*ms)/time.Minute > (sent+59950*ms)/time.Minute },
	} {
		runCase(t, name, func(t *testing.T) {
			start := time.Now()
			g := gatetest.Over(minuteWithNoReset(t, expired, func() (in, out time.Duration) {
				if since := time.Since(start); since > 0 && since < time.Second {
					in = 50 * ms // for a new connection
				}
				return in, 100 * ms
			}), concurrency(5), maxWait(time.Hour))
			results := g.Many(200, "/staff")
			wantAtMost(t, "the time for 70 requests, at 51 a minute", results[69].At, 80*time.Second)
			wantAtMost(t, "the time for 200", results[199].At, 245*time.Second)
		})
	}
}

func TestQuotaWithNoResetKeepsNoCallWaitingLong(t *testing.T) {
	for seed := range uint64(10) {
		runCase(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			g := gatetest.Over(minuteWithNoReset(t, slidingMinute, func() (in, out time.Duration) {
				return time.Duration(random.Int64N(int64(10 * ms))), time.Duration(random.Int64N(int64(100 * ms)))
			}))
			for i := range 200 {
				asked := g.Elapsed()
				result := g.Get("/staff")
				expect.NoError(t, result.Err)
				wantAtMost(t, fmt.Sprint("the time for call ", i), result.At-asked, 10*time.Second)
			}
		})
	}
}
