package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"github.com/quotagate/quotagate/internal/store"
)

const (
	// infoTTL is how long a reading of INFO is used. At thousands of jobs a second, memory
	// grows by about a megabyte in that time.
	infoTTL = 100 * time.Millisecond
	// infoRenewal is the age at which one caller takes a new reading while the others still use
	// the old one. Otherwise every caller would send INFO whenever a reading expires.
	infoRenewal = infoTTL / 2
	// maxJobsPercent is the use of maxmemory at which new jobs are refused. The rest is for
	// the answers of the stored ones, and for the quota state.
	maxJobsPercent = 75
	// replicaGrace is how long a primary whose last replica has left must still wait for one.
	// The replica may have been promoted, and Sentinel takes some seconds to tell us so.
	replicaGrace = 30 * time.Second
)

// A serverInfo is what a primary says of itself. It comes from INFO, since many servers
// refuse CONFIG. It is zero for one that refuses INFO too.
type serverInfo struct {
	runID, appendOnly, evictionPolicy string
	usedMemory, maxMemory             uint64
	// replicaSeen is when this run of the server last showed a replica that was online.
	replicaSeen time.Time
}

// An infoCache keeps the latest reading of a table's primary.
type infoCache struct {
	mu     sync.Mutex
	info   serverInfo
	from   *redis.Client
	readAt time.Time
	// renewing says that a caller has asked for the next reading.
	renewing bool
}

func (c *infoCache) get(ctx context.Context, primary *redis.Client) (serverInfo, error) {
	c.mu.Lock()
	cached, age := c.info, time.Since(c.readAt)
	usable := c.from == primary && (age < infoRenewal || age < infoTTL && c.renewing)
	c.renewing = c.renewing || !usable
	c.mu.Unlock()
	if usable {
		return cached, nil
	}
	info, err := readInfo(ctx, primary)
	if err != nil {
		return info, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if info.runID == c.info.runID && info.replicaSeen.IsZero() {
		info.replicaSeen = c.info.replicaSeen
	}
	c.info, c.from, c.readAt, c.renewing = info, primary, time.Now(), false
	return info, nil
}

func readInfo(ctx context.Context, primary *redis.Client) (serverInfo, error) {
	reply := primary.InfoMap(ctx)
	if _, refused := errors.AsType[redis.Error](reply.Err()); refused {
		return serverInfo{}, primary.Ping(ctx).Err() // a wrong password hides no settings
	}
	size := func(name string) uint64 {
		n, _ := strconv.ParseUint(reply.Item("Memory", name), 10, 64) // an absent one is 0
		return n
	}
	used := size("used_memory")
	info := serverInfo{
		runID: reply.Item("Server", "run_id"), appendOnly: reply.Item("Persistence", "aof_enabled"),
		evictionPolicy: reply.Item("Memory", "maxmemory_policy"),
		usedMemory:     used - min(used, size("mem_not_counted_for_evict")), maxMemory: size("maxmemory"),
	}
	for _, line := range reply.Val()["Replication"] {
		if strings.Contains(line, "state=online") {
			info.replicaSeen = time.Now()
		}
	}
	return info, reply.Err()
}

func (i serverInfo) hasReplicas() bool { return time.Since(i.replicaSeen) < replicaGrace }

func (i serverInfo) checkDurable() error {
	var cause string
	switch {
	case i.appendOnly == "":
		cause = "it does not say whether it keeps an append-only file"
	case i.appendOnly != "1":
		cause = "it keeps no append-only file, so set appendonly yes and appendfsync always"
	case strings.HasPrefix(i.evictionPolicy, "allkeys-"):
		cause = "it may evict any key, so set maxmemory-policy noeviction"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s; if durability is handled in another way, add durable to the redis block", store.ErrNotDurable, cause)
}

func (i serverInfo) checkRoom() error {
	if i.maxMemory == 0 || 100*i.usedMemory < maxJobsPercent*i.maxMemory {
		return nil
	}
	return fmt.Errorf("%w: it uses %d%% or more of its maxmemory of %s", store.ErrNoRoom, maxJobsPercent, humanize.IBytes(i.maxMemory))
}
