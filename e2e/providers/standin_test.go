// Package providers tests each built-in profile against a stand-in for its provider, on
// virtual time. The stand-ins are model-written from the providers' documents and from other
// projects' reports of them, and read nothing of the profiles.
package providers

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quotagate/quotagate/internal/testutil/gatetest"
)

// A standIn is what a provider's documents say of it.
type standIn struct {
	// url is that of the listing, and data the body of one that is read by POST.
	url, data string
	limits    []limit
	throttles []throttle
	page      func(p page) string
}

// A limit is either so many requests in a window, or with no window so many in flight.
type limit struct {
	requests int
	window   time.Duration
	// target is a method and a path. By default it is a GET of the listing.
	target string
	// acrossTokens says that different credentials share the limit.
	acrossTokens bool
	// report writes the quota's headers. The window is then fixed, and opens at the first call.
	report func(h http.Header, left int, reset time.Time)
}

// A throttle is one way in which a provider says to slow down.
type throttle struct {
	target, body string
	status       int
	header       []string
	// wait is the least time before the next request.
	wait time.Duration
	// partial says that the rest of the batch was carried out.
	partial bool
}

func serve(handler http.HandlerFunc) http.RoundTripper {
	return gatetest.Transport(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
		return w.Result(), nil
	})
}

// An enforcer answers 429 to whatever exceeds its limit.
type enforcer struct {
	limit
	mu                sync.Mutex
	accepted          []time.Time
	inFlight, refused int
}

func (e *enforcer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if !e.admit(w.Header()) {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	if e.window == 0 {
		time.Sleep(5 * time.Second) // long enough for the cap to bind before any rate
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inFlight--
}

func (e *enforcer) admit(h http.Header) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.accepted) > 0 && time.Since(e.accepted[0]) >= e.window {
		e.accepted = e.accepted[1:]
	}
	if len(e.accepted) >= e.requests || e.window == 0 && e.inFlight >= e.requests {
		e.refused++
		return false
	}
	at := time.Now()
	if e.report != nil {
		if len(e.accepted) > 0 {
			at = e.accepted[0]
		}
		e.report(h, e.requests-len(e.accepted)-1, at.Add(e.window))
	}
	e.accepted = append(e.accepted, at)
	e.inFlight++
	return true
}

// A listing has so many records, and so many to a page whatever size is asked for.
const listed, pageSize = 25, 10

// A page is a request for part of a listing. Its methods return JSON.
type page struct {
	w    http.ResponseWriter
	r    *http.Request
	from int
}

// at reads the number of records to skip from a parameter, which may be an opaque cursor.
func (p page) at(param string) page {
	p.from, _ = strconv.Atoi(strings.TrimPrefix(p.r.URL.Query().Get(param), "c")) // none is 0
	return p
}

// numbered reads a page number, counted from first.
func (p page) numbered(param string, first int) page {
	p.from = max(0, p.at(param).from-first) * pageSize
	return p
}

// records takes the format of one record, with a verb for its number.
func (p page) records(format string) string {
	var all []string
	for n := p.from + 1; n <= min(p.from+pageSize, listed); n++ {
		all = append(all, fmt.Sprintf(format, n))
	}
	return "[" + strings.Join(all, ",") + "]"
}

func (p page) more() bool { return p.from+pageSize < listed }

func (p page) cursor() string {
	if !p.more() {
		return "null"
	}
	return fmt.Sprintf(`"c%d"`, p.from+pageSize)
}

func (p page) next(param string) string {
	if !p.more() {
		return "null"
	}
	return fmt.Sprintf(`"https://%s%s?%s=c%d"`, p.r.URL.Host, p.r.URL.Path, param, p.from+pageSize)
}

// linked puts the next page in the Link header.
func (p page) linked(param string) page {
	p = p.at(param)
	if p.more() {
		p.w.Header().Set("Link", "<"+strings.Trim(p.next(param), `"`)+`>; rel="next"`)
	}
	return p
}

func (p page) counted(header string) page {
	p.w.Header().Set(header, strconv.Itoa(listed))
	return p
}

// line returns the method and URL for a target.
func (s standIn) line(target string) (method, url string) {
	method, path, found := strings.Cut(target, " ")
	if !found {
		return cmp.Or(method, http.MethodGet), s.url
	}
	return method, strings.Join(strings.Split(s.url, "/")[:3], "/") + path
}
