package e2e

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/quotagate/quotagate/e2e/harness"
	"github.com/quotagate/quotagate/internal/testutil/expect"
	"github.com/quotagate/quotagate/internal/testutil/storetest"
)

// eachStore runs a test with the global options for a file, and for a Redis
// that saves every write.
func eachStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Parallel()
	t.Run("file", func(t *testing.T) {
		t.Parallel()
		test(t, "data_dir "+t.TempDir())
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, "redis "+harness.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always").URL())
	})
}

func TestSpentLimitSurvivesKill(t *testing.T) {
	eachStore(t, func(t *testing.T, store string) {
		p := harness.StartProvider(t)
		g := harness.StartWithStore(t, store, harness.Directive(p.URL, harness.HourlyLimit(5)))
		for range 5 {
			g.Get("/staff").WantOK()
		}
		g.Kill()
		g.Restart()
		g.Get("/staff").WantNoQuota()
		p.WantRequests(5)
	})
}

func TestHoldSurvivesKill(t *testing.T) {
	eachStore(t, func(t *testing.T, store string) {
		p := harness.StartProvider(t, harness.Throttle("600"), harness.OK)
		g := harness.StartWithStore(t, store, harness.Directive(p.URL))
		g.Get("/staff").WantStatus(http.StatusTooManyRequests)
		g.Kill()
		g.Restart()
		g.Get("/staff").WantNoQuota("throttling")
		p.WantRequests(1)
	})
}

func TestOneLimitOverTwoRoutesCountsTheSameInEveryStore(t *testing.T) {
	test := func(t *testing.T, store string) {
		p := harness.StartProvider(t)
		g := harness.StartWithStore(t, store, harness.Directive(p.URL, harness.HourlyLimit(6), "route staff /staff", "route leave /leave"))
		for range 3 {
			g.Get("/staff").WantOK()
			g.Get("/leave").WantOK()
		}
		g.Get("/staff").WantNoQuota()
		g.Get("/leave").WantNoQuota()
		p.WantRequests(6)
	}
	eachStore(t, test)
	t.Run("memory", func(t *testing.T) { test(t, "data_dir off") })
}

func TestProxiesRunSideBySideAndFindTheirStateAgain(t *testing.T) {
	t.Parallel()
	p := harness.StartProvider(t)
	a := harness.StartProxy(t, p.URL, "--limit", "1/1h")
	b := &harness.Gate{Addr: harness.FreeAddr(t)}
	b.Process = harness.StartIn(t, a.Home, nil, harness.Binary(t), "proxy", "--to", p.URL, "--limit", "1/1h", "--listen", b.Addr)
	b.AwaitStart()
	for _, g := range []*harness.Gate{a, b} {
		g.Get("/staff").WantOK()
		g.Stop()
		g.Restart()
		g.Get("/staff").WantNoQuota()
	}
}

func TestStateFileInUseOrDamagedStopsTheStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file, site := filepath.Join(dir, "state.db"), harness.Directive("http://127.0.0.1:1")
	first := harness.StartWithStore(t, "data_dir "+dir, site)
	harness.LaunchWithStore(t, "data_dir "+dir, site).WantFailure(file, "in use by another process")
	first.Stop()
	expect.NoError(t, os.WriteFile(file, []byte("ruined"), 0o600))
	harness.LaunchWithStore(t, "data_dir "+dir, site).WantFailure(file, "is damaged")
}

// The gate's ports are taken, so an attempt to open one would be the failure that is reported.
func TestNoPortIsOpenedUntilTheStoreIs(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer taken.Close()
	g := harness.Gate{Addr: taken.Addr().String(), AdminAddr: "off"}
	for _, name := range []string{"state.db", "secret"} {
		dir := t.TempDir()
		file := filepath.Join(dir, name)
		expect.NoError(t, os.WriteFile(file, []byte("ruined"), 0o600))
		store := "data_dir " + dir + "\n" + harness.Block("forward_proxy "+g.Addr, "trust_dir "+t.TempDir())
		config := g.WithStore(store).Caddyfile(t, harness.Site(g.Addr, harness.Directive("http://127.0.0.1:1")))
		for range 8 { // Caddy starts its apps in a random order
			harness.Start(t, harness.Binary(t), "run", "--config", config).WantFailure(file)
		}
	}
}

func TestWaitingRequestsResumeAfterRedisWithNoBurst(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*storetest.Redis) }{
		"restarts empty": {(*storetest.Redis).Kill, (*storetest.Redis).Start},
		"stalls":         {func(r *storetest.Redis) { r.Signal(syscall.SIGSTOP) }, func(r *storetest.Redis) { r.Signal(syscall.SIGCONT) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, p := harness.StartRedis(t), harness.StartProvider(t)
			var gates []*harness.Gate
			for range 2 {
				g := harness.StartWithStore(t, "redis "+redis.URL(), harness.Directive(p.URL, harness.HourlyLimit(6)))
				g.Get("/staff").WantOK()
				gates = append(gates, g)
			}
			fault.begin(redis)
			gates[0].Get("/staff", "Prefer: wait=1").WantProblem(http.StatusServiceUnavailable, "store_unavailable")
			var calls []*harness.Call
			for _, g := range gates {
				for range 5 {
					calls = append(calls, g.Begin(g.Request(http.MethodGet, "/staff", "")))
				}
				g.AwaitOutput(`"msg":"store_error"`)
			}
			p.WantRequests(2)

			fault.end(redis)
			statuses := map[int]int{}
			for _, c := range calls {
				statuses[c.Reply().Status]++
			}
			expect.Equal(t, "statuses", statuses, map[int]int{http.StatusOK: 4, http.StatusTooManyRequests: 6})
			p.WantRequests(6)
		})
	}
}

func TestReplicaGoesOnAtItsShareWithoutRedis(t *testing.T) {
	t.Parallel()
	p := harness.StartProvider(t)
	g := harness.StartWithStore(t, harness.Block("redis redis://"+harness.FreeAddr(t), "fallback 50%"), harness.Directive(p.URL, harness.HourlyLimit(6)))
	for range 3 {
		g.Get("/staff").WantOK()
	}
	g.Get("/staff", "Prefer: wait=1").WantNoQuota()
}

func TestRedisOverTLSWithAPassword(t *testing.T) {
	t.Parallel()
	ca := issue(t, "ca", nil)
	own, addr := issue(t, "redis", ca), harness.FreeAddr(t)
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	expect.NoError(t, err)
	harness.StartRedis(t, "--tls-port", addr[strings.LastIndex(addr, ":")+1:], "--tls-auth-clients", "no", "--requirepass", "s3cr3t",
		"--tls-cert-file", pemFile(t, "CERTIFICATE", own.Leaf.Raw), "--tls-key-file", pemFile(t, "PRIVATE KEY", key))
	store := harness.Block(fmt.Sprintf("redis rediss://:s3cr3t@%s", addr), "ca "+pemFile(t, "CERTIFICATE", ca.Leaf.Raw))
	site := harness.Directive(harness.StartProvider(t).URL, harness.HourlyLimit(1))
	harness.StartWithStore(t, store, site).Get("/staff").WantOK()
	harness.StartWithStore(t, store, site).Get("/staff").WantNoQuota()
}

// eachJobStore is eachStore for a test of jobs.
func eachJobStore(t *testing.T, test func(t *testing.T, store string)) {
	eachStore(t, func(t *testing.T, store string) { test(t, store+"\n"+harness.SecretOption) })
}
