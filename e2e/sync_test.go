package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quotagate/quotagate/e2e/harness"
	"github.com/quotagate/quotagate/internal/testutil/expect"
)

// The sync: each company's pages are fetched by a client of its own.
const (
	companies      = 6
	pagesEach      = 30
	recordsPerPage = 5
)

// The express quota. The sync fills three windows and ends in the fourth.
const (
	expressLimit  = 56
	expressWindow = 5 * time.Second
)

// This runs before the parallel tests, since time that the limiter spends waiting
// for a core would count as quota that the gate left unused.
func TestSyncUsesExpressQuotaWithNo429(t *testing.T) {
	for _, mode := range []string{"legacy", "draft-6", "draft-7", "draft-8"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			p := harness.StartProvider(t, servePage)
			l := harness.StartExpress(t, p.URL, mode, expressLimit, expressWindow)
			g := harness.StartGate(t, l.URL, "headroom 0%")
			// The moment within a second at which the first window opens decides how its reset is
			// rounded. TestRoundedResetDelaysOnlyTheSecondWindow covers the others, on virtual time.
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second + 10*time.Millisecond)))
			log := wantCleanSync(t, g, l, p)

			use := quotaUse(log, expressLimit, expressWindow)
			t.Logf("used %.1f%% of the quota", 100*use)
			if use < 0.9 {
				t.Error("want at least 90%")
			}
		})
	}
}

func TestSyncStaysUnderNginxLimitWithNo429(t *testing.T) {
	t.Parallel()
	p := harness.StartProvider(t, servePage)
	l := startRejectingNginx(t, p.URL)
	wantCleanSync(t, harness.StartProxy(t, l.URL, "--limit", "30/2s"), l, p)
}

// This is the control: the tests above pass because of the gate.
func TestSyncWithoutGateIsThrottled(t *testing.T) {
	t.Parallel()
	for name, startLimiter := range map[string]func(testing.TB, string) *harness.Limiter{
		"nginx": startRejectingNginx,
		"express": func(tb testing.TB, upstream string) *harness.Limiter {
			return harness.StartExpress(tb, upstream, "legacy", expressLimit, expressWindow)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := startLimiter(t, harness.StartProvider(t, servePage).URL)
			failed := 0
			for _, c := range startClients(t, l.URL) {
				if c.Wait() != 0 {
					failed++
				}
			}
			if n := harness.CountThrottled(l.StopAndReadLog()); n == 0 || failed != n {
				t.Errorf("%d requests were throttled and %d clients failed, want some, and a failure for each", n, failed)
			}
		})
	}
}

// startRejectingNginx admits 30 requests in any 2 s, and little more.
func startRejectingNginx(tb testing.TB, upstream string) *harness.Limiter {
	tb.Helper()
	return harness.StartNginx(tb, upstream, 15, "burst=30 nodelay")
}

// wantCleanSync runs the sync through g, and returns the limiter's log. Only
// that log can show a 429, since the gate would retry it without telling the client.
func wantCleanSync(t *testing.T, g *harness.Gate, l *harness.Limiter, p *harness.Provider) []harness.LimiterLogEntry {
	t.Helper()
	for company, c := range startClients(t, g.URL()) {
		if code := c.Wait(); code != 0 {
			t.Fatalf("%s exited with %d", c, code)
		}
		var got, want []string
		for pages := json.NewDecoder(strings.NewReader(c.Output())); pages.More(); {
			var fetched page
			expect.NoError(t, pages.Decode(&fetched))
			got = append(got, fetched.Records...)
		}
		for n := range pagesEach {
			want = append(want, pageOf(listing(company), n+1).Records...)
		}
		expect.Equal(t, "records fetched by "+c.String(), got, want)
	}
	log := l.StopAndReadLog()
	expect.Equal(t, "429s sent by the limiter", harness.CountThrottled(log), 0)
	expect.Equal(t, "requests logged by the limiter", len(log), companies*pagesEach)
	p.WantRequests(companies * pagesEach)
	return log
}

// startClients starts curl or a Python script for each company. Both print
// every page, and stop at the first error.
func startClients(t *testing.T, baseURL string) (clients []*harness.Process) {
	t.Helper()
	curl, python := harness.RequireProgram(t, "curl"), harness.RequireProgram(t, "python3")
	for company := range companies {
		if url := baseURL + listing(company); company%2 == 0 {
			clients = append(clients, harness.Start(t, curl, "-sS", "--fail", "--fail-early", fmt.Sprintf("%s?page=[1-%d]", url, pagesEach)))
		} else {
			clients = append(clients, harness.Start(t, python, "testdata/sync.py", url))
		}
	}
	return clients
}

// quotaUse is the requests admitted over the most that could have been, from
// the opening of the first window to the opening of the last. So time that is
// lost between windows counts against it.
func quotaUse(log []harness.LimiterLogEntry, limit int, window time.Duration) float64 {
	first, last := log[0].Reset, log[len(log)-1].Reset
	whole := log[:slices.IndexFunc(log, func(v harness.LimiterLogEntry) bool { return v.Reset.Equal(last) })]
	windows := max(1, float64(last.Sub(first))/float64(window))
	return float64(len(whole)-harness.CountThrottled(whole)) / (float64(limit) * windows)
}

type page struct {
	Records []string `json:"records"`
	Next    int      `json:"next_page,omitempty"`
}

func listing(company int) string { return fmt.Sprintf("/companies/%d/payslips", 4100+company) }

func pageOf(path string, n int) (p page) {
	for i := range recordsPerPage {
		p.Records = append(p.Records, fmt.Sprintf("%s/%d", path, (n-1)*recordsPerPage+i))
	}
	if n < pagesEach {
		p.Next = n + 1
	}
	return p
}

func servePage(w http.ResponseWriter, r *http.Request) {
	n, _ := strconv.Atoi(r.URL.Query().Get("page"))
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(pageOf(r.URL.Path, n))
}
