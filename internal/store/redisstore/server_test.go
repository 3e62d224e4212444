package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotagate/quotagate/internal/testutil/expect"
)

// A slowInfo is a hook that answers INFO itself after a delay, and counts how often.
type slowInfo struct {
	delay time.Duration
	calls atomic.Int64
}

func (*slowInfo) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*slowInfo) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s *slowInfo) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(context.Context, redis.Cmder) error {
		s.calls.Add(1)
		time.Sleep(s.delay)
		return nil
	}
}

func TestConcurrentCallersShareAReadingOfINFOUntilItExpires(t *testing.T) {
	const callers = 64
	for name, c := range map[string]struct {
		age  time.Duration
		want int64
	}{
		"new":             {infoRenewal - 1, 0},
		"due for renewal": {infoRenewal, 1},
		"nearly expired":  {infoTTL - 1, 1},
		"expired":         {infoTTL, callers},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := &slowInfo{delay: 10 * time.Millisecond}, redis.NewClient(&redis.Options{})
			defer client.Close()
			client.AddHook(server)
			synctest.Test(t, func(t *testing.T) {
				var cache infoCache
				get := func() {
					if _, err := cache.get(t.Context(), client); err != nil {
						t.Error(err)
					}
				}
				get()
				for range 2 { // a renewed reading is renewed in its turn
					server.calls.Store(0)
					time.Sleep(c.age)
					var group sync.WaitGroup
					for range callers {
						group.Go(get)
					}
					group.Wait()
					expect.Equal(t, "the calls of INFO", server.calls.Load(), c.want)
					if c.want == 0 {
						return
					}
				}
			})
		})
	}
}
