package gate_test

import (
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	fake "github.com/quotagate/quotagate/internal/fakeprovider"
	"github.com/quotagate/quotagate/internal/testutil/expect"
	"github.com/quotagate/quotagate/internal/testutil/gatetest"
)

func TestStatusNamesTheModelOfAReportedQuota(t *testing.T) {
	skipIfShort(t)
	for want, kind := range map[string]fake.Kind{
		"fixed window, 100 in 5 s":              fake.FirstRequest,
		"sliding window, 100 in 5 s":            fake.Rolling,
		"sliding window counter, 100 in 5 s":    fake.SlidingCounter,
		"token bucket of 100 that fills in 5 s": fake.Bucket,
	} {
		runCase(t, want, func(t *testing.T) {
			p := fake.New(fake.Config{
				Limits:  []fake.Limit{{Kind: kind, N: 100, Window: 5 * time.Second}},
				Headers: fake.EpochHeaders, ReplyDelay: fake.Span{Min: 2 * ms, Max: 10 * ms},
			})
			g := gatetest.Over(p, noHeadroom)
			expect.Equal(t, "throttles", saturate(g, p, 1, 42*time.Second)[0].Throttled, 0)
			expect.Equal(t, "the model", g.Provider.Status().Quotas[0].Model, want)
		})
	}
}

// A reset in whole seconds leaves several possible lengths for the first window. If the first
// answer arrives in a later second than its request left in, there is one more, and the gate
// may have to wait until the window has surely ended.
func TestRoundedResetDelaysOnlyTheSecondWindow(t *testing.T) {
	skipIfShort(t)
	const quota, window, firstLatency = 56, 5 * time.Second, 200 * ms
	for start := 25 * ms; start < time.Second; start += 50 * ms {
		runCase(t, start.String()+" into a second", func(t *testing.T) {
			time.Sleep(start)
			p := fake.New(fake.Config{
				Limits:  []fake.Limit{{Kind: fake.FirstRequest, N: quota, Window: window}},
				Headers: fake.EpochHeaders, ReplyDelay: fake.Span{Min: 2 * ms, Max: 5 * ms},
			})
			var first sync.Once
			g := gatetest.Watch(gatetest.Transport(func(r *http.Request) (*http.Response, error) {
				defer first.Do(func() { time.Sleep(firstLatency) })
				return p.RoundTrip(r)
			}), noHeadroom)
			expect.Equal(t, "throttles", saturate(g, p, 1, 7*window)[0].Throttled, 0)

			opened := []time.Duration{0}
			for _, at := range g.SendTimes() {
				if at >= opened[len(opened)-1]+window {
					opened = append(opened, at)
				}
			}
			mostLost := firstLatency + 20*ms
			if start+firstLatency > time.Second {
				mostLost += 1250 * ms
			}
			wantAtMost(t, "time lost after the first window", opened[1]-window, mostLost)
			wantAtMost(t, "time lost after the next five", opened[6]-opened[1]-5*window, 50*ms)
			expect.Equal(t, "requests in the sixth window", g.SentBefore(opened[6])-g.SentBefore(opened[5]), quota)
		})
	}
}

var hiddenLimits = map[string]fake.Limit{
	"sliding window, 100 in 5 s":           {Kind: fake.Rolling, N: 100, Window: 5 * time.Second},
	"token bucket of 40 that fills in 2 s": {Kind: fake.Bucket, N: 40, Window: 2 * time.Second},
	"5 in flight":                          {Kind: fake.InFlight, N: 5},
}

func TestStatusNamesTheModelOfAHiddenLimit(t *testing.T) {
	skipIfShort(t)
	for want, l := range hiddenLimits {
		runCase(t, want, func(t *testing.T) {
			p := silent(l)
			g := gatetest.Over(p)
			saturate(g, p, 1, time.Minute)
			expect.Equal(t, "the model", g.Provider.Status().Quotas[0].Model, want)
		})
	}
}

func TestTomorrowsRunStartsFromTheHiddenLimitThatWasFound(t *testing.T) {
	skipIfShort(t)
	for name, l := range hiddenLimits {
		runCase(t, name, func(t *testing.T) {
			p, path := silent(l), statePath(t)
			first := startOn(t, path, gatetest.Over(p))
			today := saturate(first.Rig, p, 1, 30*time.Second)[0]
			first.stop()
			time.Sleep(24 * time.Hour)
			before := p.Stats()
			saturate(startOn(t, path, gatetest.Over(p)).Rig, p, 1, 30*time.Second)
			admitted, throttled := p.Stats().Admitted-before.Admitted, p.Stats().Throttled-before.Throttled
			wantAtLeast(t, "admitted", admitted, today.Admitted*95/100)
			wantAtMost(t, "throttled", throttled, admitted/100)
		})
	}
}

func TestQuotaInAnAnswerFromACacheIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Script(func(n int, _ *http.Request) (*http.Response, error) {
			if n == 1 {
				return reply(200, "Age", "7200", "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3000")
			}
			return reply(200, "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", strconv.Itoa(99-n), "X-RateLimit-Reset", "3000")
		})
		wantStatus(t, 200, g.Get("/staff"), g.Get("/staff"), g.Get("/staff"))
		wantSendsAt(t, g, 0, 0, 0)
	})
}

func TestCountThatIsAlwaysZeroIsTreatedAsAHiddenLimit(t *testing.T) {
	skipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		p := fake.New(fake.Config{
			Limits:  []fake.Limit{{N: 50, Window: 5 * time.Second}},
			Headers: fake.EpochHeaders, RetryAfter: true, ReplyDelay: fake.Span{Min: 2 * ms, Max: 10 * ms},
		})
		g := gatetest.Over(gatetest.Transport(func(r *http.Request) (*http.Response, error) {
			resp, err := p.RoundTrip(r)
			if err == nil {
				resp.Header.Set("X-RateLimit-Remaining", "0")
			}
			return resp, err
		}))
		second := saturate(g, p, 2, time.Minute)[1]
		wantAtLeast(t, "admitted of 600", second.Admitted, 540)
		wantAtMost(t, "throttled", second.Throttled, 6)
	})
}

func TestCredentialWithNoQuotaDoesNotWaitForAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gatetest.Watch(gatetest.Transport(moody))
		wantStatus(t, 200, g.Get("/staff", "Authorization", "spent"))
		wantStatus(t, 200, g.Many(20, "/staff", "Authorization", "unlimited")...)
		expect.Equal(t, "the time taken", g.Elapsed(), 0)
	})
}
