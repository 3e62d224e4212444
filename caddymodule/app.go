package caddymodule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"go.uber.org/zap"

	"github.com/quotagate/quotagate/internal/engine"
	"github.com/quotagate/quotagate/internal/jobs"
	"github.com/quotagate/quotagate/internal/pacer"
	"github.com/quotagate/quotagate/internal/store"
)

func init() {
	caddy.RegisterModule(new(App))
	httpcaddyfile.RegisterGlobalOption("quotagate", parseGlobalOption)
}

// startTimeout bounds each question to the store at the start.
const startTimeout = 2 * time.Second

// App says where the gate keeps its state. Every configuration with a
// [Handler] has one, with the defaults unless it is given.
type App struct {
	// The directory for the gate's files, or `off` to keep its state in memory
	// alone. Default: `quotagate` in Caddy's data directory.
	DataDir string `json:"data_dir,omitempty"`

	// Shares the state between replicas, in place of the files.
	Redis *Redis `json:"redis,omitempty"`

	// Encrypts stored jobs and grants: at least 16 characters, or `{env.NAME}` or
	// `{file.PATH}`. Any after the first is one that they may have been stored
	// under. Default: one that is generated and kept in the data directory. Jobs in
	// Redis have no default.
	Secrets []string `json:"secrets,omitempty"`

	// Serves the providers to clients that have `HTTPS_PROXY` set, too.
	ForwardProxy *ForwardProxy `json:"forward_proxy,omitempty"`

	// Shares the data directory with other processes on this machine, as the exec
	// command does. It then keeps no jobs.
	Shared bool `json:"shared,omitempty"`

	secrets   []string
	dataDir   string // or empty if it is off
	providers []*lifecycle
	// takesJobs and holdsCredentials say that some handler does.
	takesJobs, holdsCredentials bool
	reloading                   bool // another configuration has providers
	location                    engine.Location
	fallback                    float64
	storage                     *engine.Storage // from Start on
	startOnce                   func() error

	// settled is closed once the configuration has started, or never will.
	settled  chan struct{}
	settle   sync.Once
	failed   bool
	starting atomic.Int32 // providers that have yet to start
}

// Redis is a Redis or Valkey: one server, a Sentinel group or a Cluster.
type Redis struct {
	// Such as `redis://:PASSWORD@HOST:6379/0`, or `rediss://…` for TLS. For Sentinel,
	// `redis+sentinel://HOST:26379?master_name=NAME&addr=HOST2:26379`; for Cluster,
	// `redis+cluster://HOST:6379?addr=HOST2:6379`. It may
	// hold `{env.NAME}` and `{file.PATH}`. Required.
	URL string `json:"url,omitempty"`

	// A PEM file of the authorities to trust for TLS. Default: the system's.
	CA string `json:"ca,omitempty"`

	// The share of each quota within which a replica goes on while the server is
	// away. Default: `0%`, so that requests wait.
	Fallback *Percent `json:"fallback,omitempty"`

	// Says that the server keeps every write through a crash, though it shows no
	// append-only file, as on a managed service. Otherwise such a server gets no jobs.
	Durable bool `json:"durable,omitempty"`
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "quotagate", New: func() caddy.Module { return new(App) }}
}

// Provision checks the options. It opens nothing, since this configuration may
// never start.
func (a *App) Provision(caddy.Context) (err error) {
	a.startOnce = sync.OnceValue(a.start)
	a.settled, a.reloading = make(chan struct{}), len(registry.Providers()) > 0
	if a.secrets, err = fillSecrets(caddy.NewReplacer(), "secret", a.Secrets, jobs.MinSecret); err != nil {
		return err
	}
	fill := func(text string) string {
		filled, missing := caddy.NewReplacer().ReplaceOrErr(text, true, true)
		err = errors.Join(err, missing)
		return strings.TrimSpace(filled)
	}
	if dir := cmp.Or(fill(a.DataDir), DefaultDataDir()); dir != "off" && err == nil {
		a.dataDir, err = filepath.Abs(dir)
	}
	a.location = engine.Location{Dir: a.dataDir, Shared: a.Shared}
	if a.Redis != nil {
		a.location = engine.Location{Redis: fill(a.Redis.URL), CA: fill(a.Redis.CA)}
		if err == nil {
			err = errors.Join(a.location.Check(), setShare(&a.fallback, "fallback", a.Redis.Fallback))
		}
	}
	if a.ForwardProxy != nil {
		err = errors.Join(err, a.ForwardProxy.check())
	}
	return err
}

// DefaultDataDir is the data directory of an [App] that names none.
func DefaultDataDir() string { return filepath.Join(caddy.AppDataDir(), "quotagate") }

// Start opens the store, and then the forward proxy. Only the first call does anything,
// since Caddy and [listeners.Start] both call it, in either order.
func (a *App) Start() error { return a.startOnce() }

func (a *App) start() error {
	if err := a.openStore(); err != nil || a.ForwardProxy == nil {
		return err
	}
	if err := a.ForwardProxy.start(a, a.dataDir); err != nil {
		return fmt.Errorf("forward_proxy: %w", err)
	}
	return nil
}

// openStore opens the state, the grants and the jobs.
func (a *App) openStore() (err error) {
	if a.storage, err = registry.HoldStorage(a.location); err != nil {
		return err
	}
	if !a.reloading && len(a.providers) > 0 {
		if err := a.checkNotRefused(a.providers[0].provider.Name()); err != nil {
			return err
		}
	}
	if err := a.addGeneratedSecret(); err != nil {
		return err
	}
	if err := a.openGrants(); err != nil || !a.keepsJobs() {
		return err
	}
	a.reportIfNotDurable()
	return a.checkSecrets()
}

// handlers yields those of the configuration.
func (a *App) handlers(yield func(*Handler) bool) {
	for _, l := range a.providers {
		for _, h := range l.handlers {
			if !yield(h) {
				return
			}
		}
	}
}

func (a *App) assumesDurable() bool { return a.Redis != nil && a.Redis.Durable }

// reportIfNotDurable says at the start what would otherwise show with the first job.
// It does not stop the gate, which can still relay requests and send what is stored.
func (a *App) reportIfNotDurable() {
	if !a.takesJobs || a.Redis == nil || a.Redis.Durable {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for _, l := range a.providers { // a Cluster may keep each on another primary
		name := l.provider.Name()
		if err := a.storage.Jobs(name).CheckDurable(ctx); errors.Is(err, store.ErrNotDurable) {
			caddy.Log().Named("quotagate").Error("jobs will be refused, since "+err.Error(), zap.String("provider", name))
		}
	}
}

// Stop leaves the store open, since requests are still being answered.
func (a *App) Stop() error {
	a.ForwardProxy.release()
	return nil
}

// Cleanup lets go of the store, which closes once no provider uses it either.
func (a *App) Cleanup() error {
	a.conclude(true)
	a.ForwardProxy.release()
	return a.storage.Release()
}

func (a *App) providerStarted() {
	if a.starting.Add(-1) == 0 {
		a.conclude(false)
	}
}

func (a *App) conclude(failed bool) {
	a.settle.Do(func() {
		a.failed = failed
		if a.settled != nil {
			close(a.settled)
		}
	})
}

// await holds a request back until every provider has its store. Apps start in
// no fixed order, so a server that Caddy listens for may be taking requests before then.
func (a *App) await(ctx context.Context) error {
	select {
	case <-a.settled:
	case <-ctx.Done():
		return ctx.Err()
	}
	if a.failed {
		return pacer.ShuttingDown()
	}
	return nil
}

// parseGlobalOption reads the global option:
//
//	quotagate {
//		data_dir <directory> | off
//		secret <secret> [<earlier secret>...]
//		redis <url> {
//			ca <file>
//			fallback <percent>
//			durable
//		}
//		forward_proxy <address> {
//			trust_dir <directory>
//		}
//	}
func parseGlobalOption(d *caddyfile.Dispenser, earlier any) (any, error) {
	a, p := new(App), parser{httpcaddyfile.Helper{Dispenser: d}}
	p.Next()
	if earlier != nil || p.NextArg() {
		return nil, p.Err("among the global options, quotagate may appear only once and takes only a block; a provider goes in a site")
	}
	err := p.block("the global quotagate", map[string]option{
		"data_dir": word("DIRECTORY | off", &a.DataDir),
		"secret":   words("SECRET [EARLIER…]", &a.Secrets),
		"forward_proxy": one("HOST:PORT { trust_dir DIRECTORY }", func(listen string) error {
			a.ForwardProxy = &ForwardProxy{Listen: listen}
			if err := p.block("forward_proxy", map[string]option{"trust_dir": word("DIRECTORY", &a.ForwardProxy.TrustDir)}, unchecked); err != nil {
				return err
			}
			return a.ForwardProxy.check()
		}),
		"redis": one("URL [{ … }]", func(url string) error {
			a.Redis = &Redis{URL: url}
			if checkPlaceholder("redis", url) != nil {
				if err := (engine.Location{Redis: url}).Check(); err != nil {
					return err
				}
			}
			return p.block("redis", map[string]option{
				"ca":       word("FILE", &a.Redis.CA),
				"fallback": text("PERCENT", &a.Redis.Fallback),
				"durable":  switchOn(&a.Redis.Durable),
			}, unchecked)
		}),
	}, unchecked)
	if err != nil {
		return nil, fmt.Errorf("quotagate: %w", err)
	}
	return httpcaddyfile.App{Name: "quotagate", Value: caddyconfig.JSON(a, nil)}, nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
