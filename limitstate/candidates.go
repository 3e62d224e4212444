package limitstate

import (
	"iter"
	"time"
)

const (
	// maxFailures caps candidates.Failures. Trust then takes 64 confirmations in a row, so
	// a provider whose counts are erratic stays on the lower bound.
	maxFailures = 6
	// forgiveAfter is how many confirmations in a row take one failure back.
	forgiveAfter = 2 << maxFailures
	// minReportedWindow is the shortest window that a candidate may have. Readings of two
	// counters, mistaken for one, would otherwise pass for a quota that refills at once.
	minReportedWindow = 400 * time.Millisecond
	// disagreeDivisor says when two predictions of a refill are worth a spare to tell apart:
	// when they differ by more than a quarter of the wait.
	disagreeDivisor = 4
	// maxTimerLag is added to a refill that a model predicts, for a limiter whose own
	// timers fire late.
	maxTimerLag = 3 * time.Millisecond
	// clockDriftDivisor adds 100 ppm of the wait, for a provider whose clock runs slow.
	clockDriftDivisor = 10_000
)

// A candidate is a model of a quota that the provider reports, with its parameters as
// intervals. Each reading narrows them, and one that leaves none rules the model out.
type candidate interface {
	// observe reports whether the model can explain e.
	observe(e *evidence) bool
	// maxUsed is the most of the limit that can be in use at t, by the requests that
	// have been answered. It never rises with t, and is the limit if the model cannot tell.
	maxUsed(t instant, limit int) int
	// window is the upper bound on the window's length, or 0 if there is none yet.
	window() time.Duration
}

// candidates identify how the provider counts one reported quota, by elimination. A promise
// is a refill that all the remaining models predict. The candidates are trusted, and requests
// are sent on their promises, only once readings have confirmed 2^Failures of those in a row.
type candidates struct {
	Fixed   fixedWindow
	Log     slidingLog
	Counter windowCounter
	Bucket  tokenBucket
	// RuledOut has a bit for each Model.
	RuledOut uint8

	// Last is the latest reading. Of several that overlap, it is the one with most in use.
	Last mark
	// Unread is what has been spent with no reading since then.
	Unread int
	// Confirmations counts the promises that have held since one was broken. Failures
	// counts those that were broken while they were trusted.
	Confirmations, Failures int
}

// remaining yields the models that no reading has ruled out, the simplest first.
func (c *candidates) remaining() iter.Seq2[Model, candidate] {
	return func(yield func(Model, candidate) bool) {
		_ = (!c.has(FixedWindow) || yield(FixedWindow, &c.Fixed)) &&
			(!c.has(SlidingLog) || yield(SlidingLog, &c.Log)) &&
			(!c.has(TokenBucket) || yield(TokenBucket, &c.Bucket)) &&
			(!c.has(WindowCounter) || yield(WindowCounter, &c.Counter))
	}
}

// allCandidates has the bit of each model that a reported quota can have.
const allCandidates = 1<<FixedWindow | 1<<SlidingLog | 1<<WindowCounter | 1<<TokenBucket

func (c *candidates) has(m Model) bool { return c.RuledOut&(1<<m) == 0 }

func (c *candidates) hasOnly(m Model) bool { return c.RuledOut == allCandidates&^(1<<m) }

// refillsNow reports whether the model is known, and has the quota refilling at present.
func (c *candidates) refillsNow() bool {
	return c.hasOnly(SlidingLog) || c.hasOnly(TokenBucket) || c.hasOnly(WindowCounter) && c.Counter.Previous > 0
}

func (c *candidates) trusted() bool { return c.Confirmations >= 1<<c.Failures }

// distrust withdraws the trust after a broken promise or a throttle.
func (c *candidates) distrust() {
	if c.trusted() {
		c.Failures = min(c.Failures+1, maxFailures)
	}
	c.Confirmations = 0
}

// forgetMarks drops the readings that refills are measured from, after a request that was
// charged and never sent. The quota that it did not spend would look like a refill.
func (c *candidates) forgetMarks() { c.Last, c.Bucket.Base = mark{}, mark{} }

// restart makes every model a candidate again, with nothing known of it.
func (c *candidates) restart() { *c = candidates{Failures: c.Failures} }

// maxUsed is the most that any remaining model allows to be in use at t.
func (c *candidates) maxUsed(t instant, limit int) (used int) {
	for _, m := range c.remaining() {
		used = max(used, m.maxUsed(t, limit))
	}
	return min(limit, used+c.Unread)
}

// refillAt returns the first moment from now at which at most used is in use, and whether
// the models promise any.
func (c *candidates) refillAt(now instant, used, limit int) (instant, bool) {
	return firstMoment(now, now.add(2*maxReset), func(t instant) bool { return c.maxUsed(t, limit) <= used })
}

// earliestRefill is refillAt by whichever of the models predicts the soonest.
func (c *candidates) earliestRefill(now instant, used, limit int) (at instant, predicted bool) {
	for _, m := range c.remaining() {
		t, ok := firstMoment(now, now.add(2*maxReset), func(t instant) bool { return m.maxUsed(t, limit)+c.Unread <= used })
		if ok && (at == 0 || t < at) {
			at = t
		}
	}
	return at, at != 0
}

// disagreeAt returns when the earliest of the models has half of the limit free, and whether
// the others take much longer. A reading then rules out one side.
func (c *candidates) disagreeAt(from instant, limit int) (at instant, disagree bool) {
	latest, promised := c.refillAt(from, limit/2, limit)
	for _, m := range c.remaining() {
		t, ok := firstMoment(from, from.add(2*maxReset), func(t instant) bool { return m.maxUsed(t, limit) <= limit/2 })
		if ok && t > from && (at == 0 || t < at) {
			at = t
		}
	}
	return at, at != 0 && (!promised || latest.sub(at) > at.sub(from)/disagreeDivisor)
}

// firstMoment finds by bisection when a condition begins to hold, if it does by until.
func firstMoment(from, until instant, holds func(instant) bool) (instant, bool) {
	if holds(from) {
		return from, true
	}
	if !holds(until) {
		return 0, false
	}
	for until-from > 1 {
		if middle := from + (until-from)/2; holds(middle) {
			until = middle
		} else {
			from = middle
		}
	}
	return until, true
}

// observe checks the models' promise against a reading, and then narrows each by it.
func (c *candidates) observe(e *evidence) {
	if c.Last.Answered != 0 && c.Last.Answered <= e.Sent {
		e.previous = &c.Last
	}
	c.checkPromise(e)
	e.foreign, c.Unread = e.foreign+c.Unread, 0
	if e.sample.rate > 0 { // the provider says that it is a bucket
		c.RuledOut = allCandidates &^ (1 << TokenBucket)
	}
	for model, m := range c.remaining() {
		if !m.observe(e) || m.window() > 0 && m.window() < minReportedWindow {
			c.RuledOut |= 1 << model
		}
	}
	c.dropRuledOut()
	if c.RuledOut == allCandidates {
		c.distrust()
		c.restart()
	} else if e.previous != nil || c.Last.Answered == 0 || e.Used > c.Last.Used {
		c.Last = e.mark
	}
}

// dropRuledOut clears the models that are no longer candidates, to keep the record small.
func (c *candidates) dropRuledOut() {
	if !c.has(FixedWindow) {
		c.Fixed = fixedWindow{}
	}
	if !c.has(SlidingLog) {
		c.Log = slidingLog{}
	}
	if !c.has(WindowCounter) {
		c.Counter = windowCounter{}
	}
	if !c.has(TokenBucket) {
		c.Bucket = tokenBucket{}
	}
}

// checkPromise counts a confirmation if the models predicted a refill that e shows. It
// withdraws the trust if more is in use than they allowed for.
func (c *candidates) checkPromise(e *evidence) {
	promised := c.maxUsed(e.Sent, e.limit)
	if e.Used > promised+e.cost+e.overlap+e.foreign+e.slack {
		c.distrust()
		return
	}
	if e.previous == nil {
		return
	}
	if spent, _ := e.spentSince(e.previous); promised < min(e.limit, e.previous.Used+spent-int(float64(e.cost)*e.certainty)) {
		c.Confirmations++
	}
	if c.Confirmations > forgiveAfter {
		c.Confirmations, c.Failures = 1<<maxFailures, max(0, c.Failures-1)
	}
}

// shape is the simplest remaining model whose window has been measured.
func (c *candidates) shape(limit int) Shape {
	for model, m := range c.remaining() {
		if window := m.window(); window > 0 {
			return Shape{Model: model, Limit: limit, Window: window}
		}
	}
	return Shape{}
}
