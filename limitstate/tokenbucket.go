package limitstate

import (
	"math"
	"time"
)

// rateTolerance is by how much the bounds on a bucket's rate may cross before they rule
// it out. Some buckets refill in small steps.
const rateTolerance = 1.02

// A tokenBucket is the candidate for a limiter that refills at a steady rate, such as
// GCRA. Two readings, and what was spent between them, bound the rate.
type tokenBucket struct {
	// MinRate and MaxRate are in the quota's unit a second. A MaxRate of 0 is no bound.
	MinRate, MaxRate float64
	// Used is the most that was in use at At.
	Used float64
	At   instant
	// Base is the reading that the rate is measured from. The bucket has not been full
	// since, when it would have stopped refilling.
	Base  mark
	Limit int
}

func (b *tokenBucket) observe(e *evidence) bool {
	upToNow := float64(e.Used + e.overlap - e.inFlight)
	if b.At != 0 {
		upToNow = min(upToNow, b.usedAt(e.Answered)+float64(e.cost+e.foreign))
	}
	// The reading is rounded up, and may include requests that are still in flight.
	aged := float64(e.Used-e.inFlight-1) - max(b.MinRate, b.MaxRate)*e.Answered.sub(e.Sent).Seconds()
	b.Used, b.At, b.Limit = max(upToNow, aged), e.Answered, e.limit
	switch {
	case e.sample.rate > 0:
		b.MinRate, b.MaxRate = e.sample.rate, e.sample.rate
	case b.Base.Answered == 0:
		b.Base = e.mark
	case e.previous != nil:
		b.measure(e)
	}
	if e.sample.rate == 0 && b.MinRate > 0 && b.window() < e.minWindow() {
		return false
	}
	return b.MaxRate == 0 || b.MinRate <= b.MaxRate*rateTolerance
}

// measure narrows the rate by the refill since Base and since the previous reading. If the
// bucket may have been full in between, that gives no upper bound, and e becomes the Base.
func (b *tokenBucket) measure(e *evidence) {
	b.raiseMinRate(e, &b.Base)
	b.raiseMinRate(e, e.previous)
	if _, spent := e.spentSince(e.previous); e.Used <= spent+e.slack || e.foreign > 0 {
		b.Base = e.mark
		return
	}
	b.lowerMaxRate(e, &b.Base)
	b.lowerMaxRate(e, e.previous)
}

func (b *tokenBucket) raiseMinRate(e *evidence, from *mark) {
	refill, _ := e.refillSince(from)
	if from.Used > e.cost { // otherwise it was one request in a full bucket, and is exact
		refill--
	}
	if refill <= 0 {
		return
	}
	elapsed, noise := span{}, noRounding
	if e.limit < 2*e.cost { // a bucket of one request acts as a window, so expect whole seconds
		noise = e.noise
	}
	elapsed.capAt(e.Answered.sub(from.Sent), noise)
	b.MinRate = max(b.MinRate, float64(refill)/elapsed.Max.Seconds())
}

func (b *tokenBucket) lowerMaxRate(e *evidence, from *mark) {
	_, refill := e.refillSince(from)
	if elapsed := e.Sent.sub(from.Answered); elapsed > 0 && refill >= 0 {
		if rate := float64(refill+1) / elapsed.Seconds(); b.MaxRate == 0 || rate < b.MaxRate {
			b.MaxRate = rate
		}
	}
}

func (b *tokenBucket) usedAt(t instant) float64 {
	return max(0, b.Used-b.MinRate*max(0, t.sub(b.At)).Seconds())
}

func (b *tokenBucket) maxUsed(t instant, limit int) int {
	if b.MinRate == 0 {
		return limit
	}
	// Only the first request after a pause waits for the lag, so it costs no throughput
	// unless the bucket holds just one.
	return int(math.Ceil(b.usedAt(t.add(-maxTimerLag))))
}

func (b *tokenBucket) window() time.Duration {
	if b.MinRate == 0 {
		return 0
	}
	return time.Duration(min(float64(b.Limit)/b.MinRate, 2*maxReset.Seconds()) * float64(time.Second))
}

// A bucketMeter counts as a token bucket does, which regains one request in each interval.
type bucketMeter struct {
	interval time.Duration
	// maxUsed caps the load that accepted requests leave. It is 0 for no cap.
	maxUsed float64
	used    float64
	at      instant
}

func (m *bucketMeter) add(at instant, n float64) { m.used, m.at = m.load(at, 0)+n, max(at, m.at) }

// spread counts n requests that are evenly spread between two moments, and returns the
// load after the last. Counted in a few lumps, they would overflow a small bucket.
func (m *bucketMeter) spread(from, to instant, n float64) float64 {
	m.add(from, n)
	m.used, m.at = max(1, m.load(to, 0)), max(to, m.at)
	if m.maxUsed > 0 {
		m.used = min(m.used, m.maxUsed)
	}
	return m.used
}

func (m *bucketMeter) load(at instant, _ int) float64 {
	return max(0, m.used-float64(max(0, at-m.at))/float64(m.interval))
}
