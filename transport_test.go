package quotagate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotagate/quotagate/internal/fakeprovider"
	"github.com/quotagate/quotagate/internal/testutil/expect"
)

type sendFunc func(*http.Request) (*http.Response, error)

func (f sendFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// through returns a client whose sends go to handler, in memory.
func through(t *testing.T, handler http.HandlerFunc, opts ...Option) *http.Client {
	t.Helper()
	transport := NewTransport(append(opts, WithBase(sendFunc(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		if r.Body == nil {
			r = r.WithContext(r.Context())
			r.Body = http.NoBody
		}
		handler(w, r)
		return w.Result(), r.Context().Err()
	})))...)
	t.Cleanup(func() { expect.NoError(t, transport.Close()) })
	return &http.Client{Transport: transport}
}

func succeed(http.ResponseWriter, *http.Request) {}

func do(ctx context.Context, c *http.Client, method, url string, body io.Reader) (status int, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return 0, err
	}
	resp, err := c.Do(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func wantRefusal(t *testing.T, err error, reason string) {
	t.Helper()
	if refused, ok := errors.AsType[*RefusedError](err); !ok || refused.Reason != reason {
		t.Errorf("error = %v, want a refusal for %s", err, reason)
	}
}

func TestQuotaIsLearnedAndKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := fakeprovider.New(fakeprovider.Config{Limits: []fakeprovider.Limit{{N: 20, Window: time.Minute}}, Headers: fakeprovider.EpochHeaders, Records: 1})
		var sends atomic.Int32
		client := through(t, func(w http.ResponseWriter, r *http.Request) {
			sends.Add(1)
			provider.ServeHTTP(w, r)
		})
		var requests sync.WaitGroup
		for range 40 {
			requests.Go(func() {
				status, err := do(t.Context(), client, "GET", "https://provider.example/v1/companies/7/payruns", nil)
				if status != http.StatusOK {
					t.Errorf("status %d, error %v", status, err)
				}
			})
		}
		requests.Wait()
		expect.Equal(t, "sends", sends.Load(), 40)
	})
}

func TestEachHostHasItsOwnQuota(t *testing.T) {
	client := through(t, succeed, WithLimit(1, time.Hour))
	for _, url := range []string{"https://a.example", "https://b.example"} {
		_, err := do(t.Context(), client, "GET", url, nil)
		expect.NoError(t, err)
	}
	_, err := do(t.Context(), client, "GET", "https://A.example:443/other", nil)
	wantRefusal(t, err, "quota_exhausted")
}

// A trackedBody has no known length, and counts how often it is closed.
type trackedBody struct {
	io.Reader
	closed atomic.Int32
}

func (b *trackedBody) Close() error {
	b.closed.Add(1)
	return nil
}

func TestBodyIsSentWholeWithEachRetryAndClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var bodies []string
		client := through(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			bodies = append(bodies, string(body))
			if len(bodies)%2 == 1 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		body := &trackedBody{Reader: strings.NewReader("12.50")}
		for _, body := range []io.Reader{body, http.NoBody} {
			status, err := do(t.Context(), client, "PUT", "https://provider.example/pay/1", body)
			expect.NoError(t, err)
			expect.Equal(t, "status", status, http.StatusOK)
		}
		expect.Equal(t, "bodies", bodies, []string{"12.50", "12.50", "", ""})
		expect.Equal(t, "times closed", body.closed.Load(), 1)
	})
}

func TestBodyShorterThanItsLengthIsNotSent(t *testing.T) {
	client := through(t, func(http.ResponseWriter, *http.Request) { t.Error("it was sent") })
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://provider.example", strings.NewReader("12"))
	expect.NoError(t, err)
	req.ContentLength = 5
	_, err = client.Do(req) //nolint:bodyclose // there is none
	wantRefusal(t, err, "body_unreadable")
}

func TestWriteThatTimesOutIsNotRepeatedAndMayBeDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sends := 0
		client := through(t, func(_ http.ResponseWriter, r *http.Request) {
			sends++
			<-r.Context().Done()
		})
		_, err := do(t.Context(), client, "POST", "https://provider.example/pay", strings.NewReader("{}"))
		failed, _ := errors.AsType[*FailedError](err)
		if failed == nil {
			t.Fatalf("error = %v", err)
		}
		expect.Equal(t, "may be done", failed.MaybeDone, true)
		expect.Equal(t, "timed out", failed.Timeout(), true)
		expect.Equal(t, "sends", sends, 1)
	})
}

func TestCallerThatGivesUpIsNotKeptWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := through(t, func(http.ResponseWriter, *http.Request) { time.Sleep(30 * time.Second) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		_, err := do(ctx, client, "GET", "https://provider.example", nil)
		expect.Equal(t, "it is the context's error", errors.Is(err, context.DeadlineExceeded), true)
		expect.Equal(t, "the wait", time.Since(start), time.Second)
		time.Sleep(time.Minute) // for the send to end
	})
}

func TestRequestThatCannotGoBeforeItsDeadlineIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := through(t, succeed, WithLimit(1, time.Minute))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := do(ctx, client, "GET", "https://provider.example", nil)
		expect.NoError(t, err)
		_, err = do(ctx, client, "GET", "https://provider.example", nil)
		wantRefusal(t, err, "quota_exhausted")
		expect.NoError(t, ctx.Err())
	})
}

func TestCloseRefusesWaitingAndLaterRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := through(t, succeed, WithLimit(1, time.Minute))
		_, err := do(t.Context(), client, "GET", "https://provider.example", nil)
		expect.NoError(t, err)
		time.AfterFunc(time.Second, func() { expect.NoError(t, client.Transport.(*Transport).Close()) })
		for range 2 {
			_, err = do(t.Context(), client, "GET", "https://provider.example", nil)
			wantRefusal(t, err, "shutting_down")
		}
	})
}

func TestWrongOptionIsNamedByEveryRequest(t *testing.T) {
	for _, tt := range []struct {
		option Option
		want   string
	}{
		{WithLimit(0, time.Second), "WithLimit"},
		{WithRate("2/1s burst 0"), `WithRate: "2/1s burst 0" needs a burst`},
		{WithConcurrency(-1), "WithConcurrency"},
		{WithHeadroom(15), "WithHeadroom"},
		{WithMaxWait(-time.Second), "WithMaxWait"},
		{WithProfile("zero"), "WithProfile"},
		{WithRedis("localhost:s3cret", ""), "redis needs a URL"},
	} {
		t.Run(tt.want, func(t *testing.T) {
			_, err := do(t.Context(), through(t, succeed, tt.option), "GET", "https://provider.example", nil)
			if text := fmt.Sprint(err); !strings.Contains(text, tt.want) || strings.Contains(text, "s3cret") {
				t.Errorf("error = %v", err)
			}
		})
	}
}

func TestBaseTransportIsLeftAsItWas(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(succeed))
	defer provider.Close()
	base := new(http.Transport)
	transport := NewTransport(WithBase(base))
	defer transport.Close()
	_, err := do(t.Context(), &http.Client{Transport: transport}, "GET", provider.URL, nil)
	expect.NoError(t, err)
	expect.Equal(t, "it has a Proxy function", base.Proxy != nil, false)
}

func TestProfileForPartOfAHostLeavesTheRestAlone(t *testing.T) {
	for path, paced := range map[string]bool{"/books/v3/invoices": true, "/crm/v2/Leads": false} {
		synctest.Test(t, func(t *testing.T) {
			client, start := through(t, succeed), time.Now()
			for range 101 {
				_, err := do(t.Context(), client, "GET", "https://www.zohoapis.com"+path, nil)
				expect.NoError(t, err)
			}
			expect.Equal(t, path+" is held to 100 a minute", time.Since(start) >= time.Minute, paced)
		})
	}
}
