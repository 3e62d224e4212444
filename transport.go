// Package quotagate paces a Go program's requests to rate-limited APIs:
//
//	client := &http.Client{Transport: quotagate.NewTransport()}
//
// The transport learns each host's quota from its answers, and queues requests so that
// they fit it. It honours Retry-After, retries only what cannot take effect twice, and
// stops sending to a host that keeps failing. It is the engine of the quotagate sidecar,
// with the same defaults, and changes no global state.
package quotagate

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"github.com/quotagate/quotagate/internal/engine"
	"github.com/quotagate/quotagate/internal/gate"
	"github.com/quotagate/quotagate/internal/pacer"
	"github.com/quotagate/quotagate/internal/provider/profile"
	"github.com/quotagate/quotagate/internal/provider/upstream"
)

// maxHosts bounds the hosts that one transport keeps state for.
const maxHosts = 1000

// A Transport is an [http.RoundTripper] that sends each request when its host's quota
// allows. It is safe for concurrent use. A program should make one and share it, since
// two know nothing of each other unless both have [WithRedis].
type Transport struct {
	options  options
	registry engine.Registry

	mu     sync.Mutex
	hosts  map[string]*host // by scheme and host
	closed bool
}

type host struct {
	provider *engine.Provider
	// parts begins with the one for any path that no other covers.
	parts []*part
}

// A part is the paths of a host that one profile covers.
type part struct {
	profile *profile.Profile
	handler *engine.Handler
	policy  gate.Policy
}

// NewTransport returns a transport that knows nothing of any quota yet. If an option is
// wrong, every request fails with an error that says so.
func NewTransport(opts ...Option) *Transport {
	t := &Transport{options: defaultOptions(), hosts: map[string]*host{}}
	for _, apply := range opts {
		apply(&t.options)
	}
	return t
}

// RoundTrip implements [http.RoundTripper]. It returns the provider's last answer,
// whatever its status. The error is a [*RefusedError] if the request was never sent, a
// [*FailedError] if no answer came, or else that of the request's context.
//
// A request's body is read into memory, so that it can be sent again. It may have 32 MB.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	h, err := t.hostOf(req)
	if err != nil {
		closeBody(req)
		return nil, err
	}
	// A send that has begun runs to its answer, so that the quota is counted and the
	// answer's headers are read. The caller does not wait for that once it has given up.
	type outcome struct {
		resp *http.Response
		err  error
	}
	done, gaveUp := make(chan outcome), req.Context().Done()
	out := req.Clone(req.Context())
	go func() {
		resp, err := h.partAt(out.URL).send(out)
		closeBody(req)
		select {
		case done <- outcome{resp, err}:
		case <-gaveUp:
			if resp != nil {
				resp.Body.Close()
			}
		}
	}()
	select {
	case o := <-done:
		if o.resp != nil {
			o.resp.Request = req
		}
		return o.resp, o.err
	case <-gaveUp:
		return nil, req.Context().Err()
	}
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}

func (h *host) partAt(u *url.URL) *part {
	for _, p := range h.parts[1:] {
		if p.profile == profile.ForURL(u.Host, u.Path) {
			return p
		}
	}
	return h.parts[0]
}

func (p *part) send(req *http.Request) (*http.Response, error) {
	// The engine takes requests as a server has them, where a length of 0 means no body.
	if req.Body == http.NoBody {
		req.Body = nil
	} else if req.Body != nil && req.ContentLength == 0 {
		req.ContentLength = -1
	}
	result, err := p.handler.Do(req)
	if err != nil {
		return nil, publicError(err, &p.policy)
	}
	if result.InDoubt {
		result.Response.Header.Set(engine.OutcomeHeader, "unknown")
	}
	return result.Response, nil
}

// hostOf returns the state of req's host, and starts it at the first request.
func (t *Transport) hostOf(req *http.Request) (*host, error) {
	if t.options.err != nil {
		return nil, fmt.Errorf("quotagate: %w", t.options.err)
	}
	if req.URL == nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return nil, errors.New("quotagate: the request's URL must start with https:// or http://, and a host")
	}
	to := upstream.Of(req.URL)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch known := t.hosts[to.String()]; {
	case t.closed:
		return nil, publicError(pacer.ShuttingDown(), new(gate.DefaultPolicy()))
	case known != nil:
		return known, nil
	case len(t.hosts) == maxHosts:
		return nil, fmt.Errorf("quotagate: one transport serves at most %d hosts", maxHosts)
	}
	h, err := t.start(to)
	if err != nil {
		return nil, fmt.Errorf("quotagate: %w", err)
	}
	t.hosts[to.String()] = h
	return h, nil
}

func (t *Transport) start(to *upstream.Upstream) (*host, error) {
	profiles, err := t.options.profilesAt(to)
	if err != nil {
		return nil, err
	}
	h := &host{provider: t.registry.HoldProvider(t.options.nameOf(to), t.options.logger)}
	deployment := engine.Deployment{Location: t.options.location}
	for _, p := range profiles {
		config := t.options.config(to, p)
		handler, err := h.provider.NewHandler(config)
		if err != nil {
			return nil, errors.Join(err, h.provider.Release())
		}
		h.parts = append(h.parts, &part{profile: p, handler: handler, policy: config.Default.Policy})
		deployment.Mounts = append(deployment.Mounts, engine.Mount{Handler: handler})
	}
	if err := h.provider.Start(deployment); err != nil {
		return nil, errors.Join(err, h.provider.Release())
	}
	return h, nil
}

// CloseIdleConnections is called by [http.Client.CloseIdleConnections].
func (t *Transport) CloseIdleConnections() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.hosts {
		for _, p := range h.parts {
			p.handler.CloseIdleConnections()
		}
	}
}

// Close refuses the requests that wait, and all later ones. Those in flight finish. With
// Redis, it stores the last of the state and disconnects.
func (t *Transport) Close() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.hosts {
		for _, p := range h.parts {
			p.handler.Retire()
		}
		err = errors.Join(err, h.provider.Release())
	}
	t.hosts, t.closed = nil, true
	return err
}
