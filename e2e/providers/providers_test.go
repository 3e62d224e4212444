package providers

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotagate/quotagate"
	"github.com/quotagate/quotagate/internal/cli/pull"
	"github.com/quotagate/quotagate/internal/provider/profile"
	"github.com/quotagate/quotagate/internal/testutil/expect"
)

func TestEveryBuiltinHasAStandIn(t *testing.T) {
	expect.Equal(t, "stand-ins", len(standIns), len(profile.All()))
	for _, p := range profile.All() {
		s := standIns[p.Name]
		_, signs := senders[p.Name]
		switch {
		case len(s.throttles) == 0:
			t.Errorf("%s has no stand-in with a throttle", p.Name)
		case s.page == nil:
			t.Errorf("the stand-in for %s has no listing", p.Name)
		case signs != (p.Webhooks != nil):
			t.Errorf("%s needs both a webhook scheme and a sender, or neither", p.Name)
		}
	}
}

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// gated returns a function that calls the provider through a gate, which chooses the profile
// by the URL. The function returns the answer's body.
func (s standIn) gated(t *testing.T, provider http.HandlerFunc) func(target string, token int) string {
	gate := quotagate.NewTransport(quotagate.WithBase(serve(provider)), quotagate.WithMaxWait(3*time.Hour))
	t.Cleanup(func() { expect.NoError(t, gate.Close()) })
	return func(target string, token int) string {
		method, url := s.line(target)
		req, _ := http.NewRequestWithContext(t.Context(), method, url, nil) // the table's URLs are valid
		req.Header.Set("Authorization", "Bearer "+strconv.Itoa(token))
		resp, err := gate.RoundTrip(req)
		if err != nil {
			t.Error(err)
			return ""
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body) // it is in memory
		return string(body)
	}
}

func TestNoThrottleAtTheStatedLimits(t *testing.T) {
	for name, s := range standIns {
		for _, l := range s.limits {
			inBubble(t, fmt.Sprint(name, " ", l.requests, " in ", l.window), func(t *testing.T) {
				if testing.Short() && l.requests > 300 {
					t.Skip("slow: many requests")
				}
				provider := &enforcer{limit: l}
				call := s.gated(t, provider.ServeHTTP)
				const excess = 10
				clients, each := l.requests+excess, 1
				if l.window > 0 {
					clients, each = excess, l.requests/excess+2
				}
				var all sync.WaitGroup
				for client := range clients {
					all.Go(func() {
						for range each {
							if l.acrossTokens {
								call(l.target, client)
							} else {
								call(l.target, 0)
							}
						}
					})
				}
				all.Wait()
				expect.Equal(t, "throttles", provider.refused, 0)
			})
		}
	}
}

func TestThrottleIsReadAndWaitedOut(t *testing.T) {
	for name, s := range standIns {
		for _, th := range s.throttles {
			inBubble(t, fmt.Sprint(name, " ", th.status), func(t *testing.T) {
				var sent []time.Time
				call := s.gated(t, func(w http.ResponseWriter, _ *http.Request) {
					if sent = append(sent, time.Now()); len(sent) > 1 {
						fmt.Fprint(w, "{}")
						return
					}
					for i := 0; i < len(th.header); i += 2 {
						w.Header().Set(th.header[i], th.header[i+1])
					}
					w.WriteHeader(th.status)
					fmt.Fprint(w, th.body)
				})
				if th.partial {
					expect.Equal(t, "the batch's answer", call(th.target, 0), th.body)
					expect.Equal(t, "sends of the batch", len(sent), 1)
				}
				expect.Equal(t, "answer", call(th.target, 0), "{}")
				if len(sent) != 2 || sent[1].Sub(sent[0]) < th.wait {
					t.Errorf("sent at %v, want twice and at least %v apart", sent, th.wait)
				}
			})
		}
	}
}

func TestListingIsPulledWhole(t *testing.T) {
	if testing.Short() {
		t.Skip("slow: a pull syncs the disk for every page")
	}
	for name, s := range standIns {
		inBubble(t, name, func(t *testing.T) {
			c := pull.Defaults()
			c.URL, c.Out, c.Progress = s.url, filepath.Join(t.TempDir(), "out.jsonl"), io.Discard
			if s.data != "" {
				c.Data = []byte(s.data)
			}
			c.Transport = serve(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, s.page(page{w: w, r: r})) })
			_, status, err := c.Run(t.Context())
			expect.NoError(t, err)
			expect.Equal(t, "status", status, pull.Complete)
			out, err := os.ReadFile(c.Out)
			expect.NoError(t, err)
			expect.Equal(t, "records", strings.Count(string(out), "\n"), listed)
		})
	}
}

// pullXero pulls a path of Australian payroll from a provider that always answers with body.
func pullXero(t *testing.T, path, body string) (out string, err error) {
	t.Helper()
	c := pull.Defaults()
	c.URL, c.Out, c.Progress = "https://api.xero.com/payroll.xro/1.0"+path, filepath.Join(t.TempDir(), "out.jsonl"), io.Discard
	c.Transport = serve(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	if _, _, err := c.Run(t.Context()); err != nil {
		return "", err
	}
	written, err := os.ReadFile(c.Out)
	return string(written), err
}

func TestAustralianPayRunIsPulledWithItsPayslips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const run = `{"PayRunID":"r1","Payslips":[{"PayslipID":"s1","NetPay":1234.50}]}`
		out, err := pullXero(t, "/PayRuns/r1", `{"Status":"OK","PayRuns":[`+run+`]}`)
		expect.NoError(t, err)
		expect.Equal(t, "the file", out, run+"\n")
	})
}

func TestPullDoesNotAskForAProfileThatItHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := pullXero(t, "/Unlisted", `{"Status":"OK","Unlisted":[]}`)
		if err == nil || !strings.Contains(err.Error(), "--records") || strings.Contains(err.Error(), "--profile") {
			t.Errorf("got the error %v, want one that asks for --records and not for --profile", err)
		}
	})
}
