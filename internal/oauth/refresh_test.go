package oauth_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotagate/quotagate/internal/oauth"
	"github.com/quotagate/quotagate/internal/provider/profile"
	"github.com/quotagate/quotagate/internal/testutil/expect"
	"github.com/quotagate/quotagate/internal/testutil/storetest"
)

var first = configured("refresh.a.0")

func TestOneRefreshServesAllRequestsAndReplicas(t *testing.T) {
	for name, latency := range map[string]time.Duration{"a quick issuer": 100 * time.Millisecond, "one that outlasts the lease": 45 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.issuer.latency = latency
				replicas := []*process{w.start(first), w.start(first), w.start(first)}
				for round := 1; round <= 3; round++ {
					var requests sync.WaitGroup
					for i := range 60 {
						requests.Go(func() { replicas[i%3].want("", fmt.Sprint("access.a.", round)) })
					}
					requests.Wait()
					expect.Equal(w, "requests to the issuer", w.issuer.requests(), round)
					time.Sleep(lifetime)
				}
			})
		})
	}
}

func TestTokenNearItsEndIsReplacedWithoutAWait(t *testing.T) {
	inWorld(t, func(w *world) {
		w.issuer.latency = time.Second
		p := w.start(first)
		p.want("", "access.a.1")
		time.Sleep(lifetime - 6*time.Minute)
		p.want("", "access.a.1")
		time.Sleep(2 * time.Minute)
		expect.Equal(w, "refreshes before its last minutes", w.issuer.requests(), 1)

		start := time.Now()
		p.want("", "access.a.1")
		expect.Equal(w, "the wait", time.Since(start), 0)
		time.Sleep(2 * time.Second)
		p.want("", "access.a.2")
	})
}

func TestRejectedTokenIsReplacedOnceForAll(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start(first), w.start(first)
		a.want("", "access.a.1")
		b.want("", "access.a.1")
		for _, p := range []*process{a, a, b} {
			p.Grant("").Reject("access.a.1")
			p.want("", "access.a.2")
		}
		expect.Equal(w, "requests to the issuer", w.issuer.requests(), 2)
		expect.Equal(w, "the old token is current", b.Grant("").IsCurrent(w.Context(), "access.a.1"), false)
	})
}

func TestIssuerMayGiveARejectedTokenAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.issuer.override = func() (*http.Response, error) { return answer(200, `{"access_token": "same"}`) }
		p, start := w.start(), time.Now()
		for range 11 {
			p.want("", "same")
			p.Grant("").Reject("same")
		}
		expect.Equal(w, "the time for ten more refreshes", time.Since(start), 10*time.Second)
	})
}

func TestAccessTokenIsNotUsedUntilItsRefreshTokenIsStored(t *testing.T) {
	for name, fault := range map[string]func(*storetest.TableLink, bool){
		"unreachable":  func(l *storetest.TableLink, on bool) { l.Cut.Store(on) },
		"full":         func(l *storetest.TableLink, on bool) { l.Full.Store(on) },
		"replies lost": func(l *storetest.TableLink, on bool) { l.Deaf.Store(on) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.issuer.latency = time.Second
				p := w.start(first)
				time.AfterFunc(time.Second/2, func() { fault(p.link, true) })
				if got := p.token(""); got != string(oauth.Unavailable) && name != "replies lost" {
					w.Errorf("got %q while it could not be stored", got)
				}
				fault(p.link, false)
				p.want("", "access.a.1")

				time.Sleep(lifetime)
				w.start(first).want("", "access.a.2")
			})
		})
	}
}

func TestNoRefreshTokenIsSpentWhileTheStoreTakesNoWrite(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.start(first)
		p.link.Full.Store(true)
		p.want("", string(oauth.Unavailable))
		expect.Equal(w, "requests to the issuer", w.issuer.requests(), 0)
	})
}

func TestAnotherReplicaTakesOverFromOneThatDiedInMidRefresh(t *testing.T) {
	for name, grace := range map[string]bool{"with a grace period": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.issuer.latency = time.Second
				dead, survivor := w.start(first), w.start(first)
				go dead.token("")
				synctest.Wait()
				dead.link.Cut.Store(true)
				want := string(oauth.Invalid)
				if grace {
					w.issuer.change(func() { w.issuer.current["a"] = 0 })
					want = "access.a.1"
				}
				start := time.Now()
				survivor.want("", want)
				if waited := time.Since(start); waited < 10*time.Second || waited > 12*time.Second {
					w.Errorf("it took over after %v", waited)
				}
				expect.Equal(w, "reported as invalid", survivor.Status()[0].Cause == string(oauth.Invalid), !grace)
			})
		})
	}
}

func TestClosingWaitsForTheRefreshToBeStored(t *testing.T) {
	inWorld(t, func(w *world) {
		w.issuer.latency = 20 * time.Second
		p := w.start(first)
		go p.token("")
		synctest.Wait()
		p.vault.Close()
		p.link.Cut.Store(true)
		w.start(first).want("", "access.a.1")
		expect.Equal(w, "requests to the issuer", w.issuer.requests(), 1)
	})
}

func TestNewerTokenInMemoryOutranksAStoreThatWentBack(t *testing.T) {
	inWorld(t, func(w *world) {
		older := new(storetest.SharedTable)
		p := w.start(first)
		p.want("", "access.a.1")
		copyTable(w, w.shared, older)
		time.Sleep(lifetime)
		p.want("", "access.a.2")
		copyTable(w, older, w.shared)
		time.Sleep(lifetime)
		p.want("", "access.a.3")
	})
}

func TestRequestsWaitOutAnIssuerThatIsDown(t *testing.T) {
	for name, down := range map[string]func() (*http.Response, error){
		"503": func() (*http.Response, error) { return answer(503, "") },
		"429": func() (*http.Response, error) { return answer(429, "", "Retry-After", "15") },
		"429 with a date": func() (*http.Response, error) {
			return answer(429, "", "Retry-After", time.Now().Add(15*time.Second).UTC().Format(http.TimeFormat))
		},
		"no answer": func() (*http.Response, error) { return nil, errors.New("EOF") },
		"no token":  func() (*http.Response, error) { return answer(200, "<html>") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.issuer.override = down
				time.AfterFunc(20*time.Second, func() { w.issuer.change(func() { w.issuer.override = nil }) })
				w.start(first).want("", "access.a.1")
				most := 6
				if strings.HasPrefix(name, "429") {
					most = 3 // at 0 s, 15 s and 30 s
				}
				if n := w.issuer.requests(); n > most {
					w.Errorf("%d requests to the issuer, want at most %d", n, most)
				}
			})
		})
	}
}

func TestRefusalIsReportedAtOnceAndQuotesNoSecret(t *testing.T) {
	echo := `"error_description": "refresh.a.0 ` + clientSecret + `"}`
	for name, c := range map[string]struct {
		status int
		body   string
		want   oauth.Cause
	}{
		"revoked":           {400, `{"error": "invalid_grant", ` + echo, oauth.Invalid},
		"wrong secret":      {401, `{"error": "invalid_client", ` + echo, oauth.Refused},
		"a secret for code": {400, `{"error": "` + clientSecret + `", ` + echo, oauth.Refused},
		"redirect":          {307, "", oauth.Refused},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.issuer.override = func() (*http.Response, error) {
					return answer(c.status, c.body, "Location", "https://elsewhere.example/")
				}
				p, start := w.start(first), time.Now()
				p.want("", string(c.want))
				p.want("", string(c.want))
				expect.Equal(w, "the wait", time.Since(start), 0)
				expect.Equal(w, "requests to the issuer", w.issuer.requests(), 1)
				shown := w.logged.String() + fmt.Sprint(p.Status())
				if !strings.Contains(shown, oauth.Remedy(c.want)) || strings.Contains(shown, clientSecret) || strings.Contains(shown, "refresh.a") {
					w.Errorf("the log and the status say: %s", shown)
				}
			})
		})
	}
}

func TestCorrectedClientDoesNotWaitForTheFailureOfTheOldOne(t *testing.T) {
	inWorld(t, func(w *world) {
		w.issuer.override = func() (*http.Response, error) { return answer(400, `{"error": "invalid_grant"}`) }
		w.start(first, func(c *oauth.Client, _ *oauth.Options) { c.Secret = "wrong" }).want("", string(oauth.Invalid))
		w.issuer.override = nil
		w.start(first).want("", "access.a.1")
	})
}

func TestClientAuthenticatesInItsStyle(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*oauth.Client)
		want   url.Values
	}{
		"basic":  {func(c *oauth.Client) { c.Scopes = []string{"a", "b"} }, url.Values{"basic": {"app:" + clientSecret}, "scope": {"a b"}}},
		"body":   {func(c *oauth.Client) { c.Style = profile.AuthInBody }, url.Values{"client_id": {"app"}, "client_secret": {clientSecret}}},
		"public": {func(c *oauth.Client) { c.Secret = "" }, url.Values{"client_id": {"app"}}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.start(secrets(), func(client *oauth.Client, _ *oauth.Options) { c.change(client) }).want("", "access.client.1")
				c.want.Set("grant_type", "client_credentials")
				expect.Equal(w, "the request", w.issuer.asked, []url.Values{c.want})
			})
		})
	}
}

func TestTokenURLGetsNoSecretInTheClear(t *testing.T) {
	for text, want := range map[string]string{
		"https://id.example/token": "https://id.example/token", "/oauth/token": "https://api.example/oauth/token", "http://127.0.0.1:9/t": "http://127.0.0.1:9/t",
		"http://id.example/token": "", "id.example/token": "", "https://user:password@id.example/": "", "ftp://localhost/": "",
	} {
		got := ""
		if u, err := oauth.ParseTokenURL(text, "https://api.example"); err == nil {
			got = u.String()
		}
		expect.Equal(t, text, got, want)
	}
}
