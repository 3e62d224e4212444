package quotagate

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/quotagate/quotagate/internal/engine"
	"github.com/quotagate/quotagate/internal/gate"
	"github.com/quotagate/quotagate/internal/provider/profile"
	"github.com/quotagate/quotagate/internal/provider/rate"
	"github.com/quotagate/quotagate/internal/provider/upstream"
)

// An Option changes one default of a [Transport]. It applies to each host separately.
type Option func(*options)

type options struct {
	base          http.RoundTripper
	logger        *slog.Logger
	name, profile string
	location      engine.Location
	limits        []engine.Limit
	caps          []engine.Cap
	scope         []string
	headroom      *float64 // nil for the default
	maxWait       time.Duration
	// err is what is wrong with the options.
	err error
}

func defaultOptions() options {
	return options{base: http.DefaultTransport, logger: slog.New(slog.DiscardHandler), maxWait: gate.DefaultPolicy().MaxWait}
}

func (o *options) require(holds bool, format string, args ...any) {
	if !holds {
		o.err = errors.Join(o.err, fmt.Errorf(format, args...))
	}
}

// WithLimit allows at most so many requests in any sliding window. It is for a limit
// that the provider does not report, and may be given more than once.
func WithLimit(requests int, window time.Duration) Option {
	return func(o *options) {
		o.require(requests >= 1 && window >= time.Millisecond, "WithLimit needs at least 1 request and 1ms, not %d and %v", requests, window)
		o.limits = append(o.limits, engine.Limit{Rate: rate.Rate{Requests: requests, Window: window}})
	}
}

// WithRate is [WithLimit] for any kind of limit, written as in a Caddyfile:
//
//	"2/1s burst 40"                   a token bucket of 40, which regains 2 a second
//	"5000/day in Australia/Sydney"    a calendar day
//	"100000/month"                    a calendar month, by default in UTC
//	"10000/1m points"                 a request spends the cost that the profile gives it, or 1
//
// A program that names a time zone, and may run where there are no zone files, should
// import time/tzdata.
func WithRate(text string) Option {
	return func(o *options) {
		r, err := rate.Parse(text)
		o.require(err == nil, "WithRate: %w", err)
		o.limits = append(o.limits, engine.Limit{Rate: r})
	}
}

// WithConcurrency allows at most so many requests in flight, each until its response's
// body is closed.
func WithConcurrency(requests int) Option {
	return func(o *options) {
		o.require(requests >= 1, "WithConcurrency needs at least 1 request, not %d", requests)
		o.caps = []engine.Cap{{Requests: requests}}
	}
}

// WithHeadroom leaves a share of each quota unspent, for other consumers. The default is
// 0.15, of which half is spent on a window of an hour or more, rather than make a request
// wait past [WithMaxWait]. A share that is given here is always kept.
func WithHeadroom(share float64) Option {
	return func(o *options) {
		o.require(share >= 0 && share < 1, "WithHeadroom needs a share from 0 to under 1, such as 0.15, not %v", share)
		o.headroom = &share
	}
}

// WithMaxWait refuses a request that cannot be sent within d, or before its context's
// deadline. The default is three minutes.
func WithMaxWait(d time.Duration) Option {
	return func(o *options) {
		o.require(d >= 0, "WithMaxWait needs 0 or more, not %v", d)
		o.maxWait = d
	}
}

// WithSharedScope says that all credentials spend one quota. By default each has its own.
func WithSharedScope() Option {
	return func(o *options) { o.scope = []string{profile.SharedScope} }
}

// WithProfile gives the provider's documented limits and quirks: the name of a built-in
// profile, the path of a file, or "off". The default is the built-in one for the URL.
func WithProfile(nameOrPath string) Option {
	return func(o *options) { o.profile = nameOrPath }
}

// WithRedis keeps the state in the Redis at a URL such as redis://127.0.0.1:6379. Every
// transport and sidecar that uses it then shares the quota of a provider with the same
// name. An empty name stands for the host, which is a sidecar's default too.
//
// For Sentinel, the URL is like redis+sentinel://HOST:26379?master_name=NAME&addr=HOST2:26379,
// and for Cluster like redis+cluster://HOST:6379?addr=HOST2:6379.
func WithRedis(url, name string) Option {
	return func(o *options) {
		o.location, o.name = engine.Location{Redis: url}, name
		o.err = errors.Join(o.err, o.location.Check())
	}
}

// WithBase makes each send through base, in place of [http.DefaultTransport]. An
// [*http.Transport] is cloned. Any other must not retry, since its sends would not be counted.
func WithBase(base http.RoundTripper) Option {
	return func(o *options) {
		o.require(base != nil, "WithBase needs a transport, not nil")
		o.base = base
	}
}

// WithLogger logs throttles, retries and the breaker's changes. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return func(o *options) { o.logger = cmp.Or(logger, o.logger) }
}

func (o *options) nameOf(to *upstream.Upstream) string { return cmp.Or(o.name, to.Host()) }

// profilesAt returns the host's profile, and after it the built-in ones for parts of the host.
func (o *options) profilesAt(to *upstream.Upstream) ([]*profile.Profile, error) {
	whole, err := profile.Choose(o.profile, to.Host(), "")
	if err != nil {
		return nil, fmt.Errorf("WithProfile: %w", err)
	}
	all := []*profile.Profile{whole}
	for _, path := range profile.BasePathsAt(to.Host()) {
		if path != "" && o.profile == "" {
			all = append(all, profile.ForURL(to.Host(), path))
		}
	}
	return all, nil
}

// config describes the handler for one profile at a host.
func (o *options) config(to *upstream.Upstream, p *profile.Profile) engine.Config {
	c := engine.Config{Upstream: to, Profile: p, Transport: o.base, Default: engine.Route{Limits: o.limits, Caps: o.caps}}
	c.Default.Policy, c.Default.Scope = engine.PolicyOf(p), o.scope
	c.Default.Policy.MaxWait = o.maxWait
	if o.headroom != nil {
		c.Default.Policy.Headroom, c.Default.Policy.StrictHeadroom = *o.headroom, true
	}
	if pool, ok := o.base.(*http.Transport); ok {
		c.Transport = pool.Clone() // the engine changes it, to count every send
	}
	return c
}
