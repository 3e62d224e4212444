package limitstate

import (
	"cmp"
	"time"
)

const (
	// maxSpread is the longest time over which a quota is spread, so that an
	// hourly or daily quota does not slow a sync that fits in it.
	maxSpread = time.Minute
	// spreadMargin is how long before the reset spreading aims to finish. A reset
	// is rounded up to the second, so the window may really end that much sooner.
	spreadMargin = headerResolution
	// catchUp is how many times faster than it refills a steady quota is spent, past the
	// burst. At the refill's own rate, a send that is late could never be made up for.
	catchUp = 2
	// A spare is a request that is kept back, to test when a window ends. A quota has one, and
	// another for each spareDivisor requests, up to maxSpares. A rounded reset leaves three
	// possible lengths, and a spare that is sent after the window's end was quota unused.
	maxSpares    = 3
	spareDivisor = 40
	// minSpareLimit is the smallest quota that has a spare.
	minSpareLimit = 5
)

// sparesIn is the most spares that a window of so many requests has.
func sparesIn(requests int) int {
	if requests < minSpareLimit {
		return 0
	}
	return min(maxSpares, 1+requests/spareDivisor)
}

// smoothed returns the time for a request that the lower bound covers. Once the claim's
// burst is spent, requests are spread out, and the last few are spares.
func (k *counter) smoothed(now instant, d demand, a allowance) instant {
	inBurst := float64(a.room) > (1-d.Burst)*float64(a.usable)
	if !d.primary || d.Burst >= 1 || inBurst && a.room > maxSpares*d.cost {
		return 0
	}
	left := a.room / a.need
	if c := &k.Candidates; left == 1 && d.inFlight > 0 && c.has(FixedWindow) && !c.hasOnly(FixedWindow) && c.trusted() && sparesIn(a.usable/a.need) > 0 {
		return k.LastSend.add(noiseRoundTrips * d.rtt) // the answers will show whether it is needed as a spare
	}
	test, spares := k.nextTest(now, d, a, left)
	if k.resetIsSooner(now) && (spares == 0 || test > k.Reset) {
		test, spares = k.Reset, max(spares, min(1, sparesIn(a.usable/a.need)))
	}
	if left == 1 && k.keepsLastSpare(a, d) {
		test, spares = k.counterShowsAt(a), 1
	}
	if left <= spares && test.sub(k.LastSend) <= maxSpread {
		return test
	}
	if inBurst {
		return 0
	}
	gaps := time.Duration(max(1, left-spares))
	interval := time.Duration(float64(maxSpread) * float64(a.need) / ((1 - d.Burst) * float64(a.usable)))
	shape := k.Candidates.shape(k.Limit)
	if shape.Model > FixedWindow {
		interval = min(interval, shape.interval()*time.Duration(d.cost)/catchUp)
	}
	switch {
	case k.ResetUnknown && shape.Model <= FixedWindow:
		return 0
	case k.ResetUnknown:
		return k.LastSend.add(interval)
	}
	end := max(k.Reset, k.EarliestReset)
	if k.Candidates.has(FixedWindow) {
		end = min(end, cmp.Or(test, end), cmp.Or(k.Candidates.Fixed.surelyOver(), end))
	}
	return k.LastSend.add(min(interval, (end.sub(k.LastSend)-spreadMargin-d.rtt)/gaps))
}

// keepsLastSpare reports whether the last of several spares waits until the window has surely
// ended. Under a window counter, the first request after that may find almost no refill, and
// with nothing left to look again there would be a whole window to wait.
func (k *counter) keepsLastSpare(a allowance, d demand) bool {
	c, covered := &k.Candidates, k.MinRemaining-a.room >= d.cost
	return !covered && !c.trusted() && c.has(FixedWindow) && c.has(WindowCounter) && c.Fixed.End.By != 0 && sparesIn(a.usable/a.need) > 1
}

// counterShowsAt is when a window counter would have regained a few requests, after the
// latest end of the window.
func (k *counter) counterShowsAt(a allowance) instant {
	const requests = 2
	window := max(k.Window, k.MinWindow+resetUncertainty)
	return k.Candidates.Fixed.surelyOver().add(window * requests / time.Duration(k.Limit/a.need))
}

// resetIsSooner reports whether the reported reset comes well before the candidates promise
// half of the limit. A spare then goes at the reset, so that they never cost more than it.
func (k *counter) resetIsSooner(now instant) bool {
	if k.RoundsDown || k.ResetUnknown || k.Reset <= k.LastSend || now < k.ExternalUntil || k.Candidates.refillsNow() {
		return false
	}
	promise, promised := k.Candidates.refillAt(k.Reset, k.Limit/2, k.Limit)
	return !promised || promise.sub(k.Reset) > max(k.MinWindow, headerResolution)/disagreeDivisor
}

// nextTest returns when to send the next spare, and how many of the requests that are left
// are spares. It returns 0 for both if there is nothing to test.
//
// A spare tests for a refill at no risk, since the lower bound covers it if there is none.
func (k *counter) nextTest(now instant, d demand, a allowance, left int) (at instant, spares int) {
	spares = min(left, sparesIn(a.usable/a.need))
	c, covered := &k.Candidates, k.MinRemaining-a.room >= d.cost
	if spares <= 0 || c.has(FixedWindow) && now < k.ExternalUntil { // another consumer would spend them
		return 0, 0
	}
	if at, disagree := c.disagreeAt(k.LastSend, k.Limit); disagree && c.trusted() {
		return at, 1
	}
	switch {
	case c.has(FixedWindow):
		return k.nextEndTest(spares, covered)
	case c.trusted():
		return 0, 0
	case covered && k.resetIsAssumed(): // a probe from the headroom finds the refill sooner
		return 0, 0
	}
	// Each spare waits four times as long as the one before, and at least until the
	// candidates promise a refill.
	wait := min(max(k.Reset, k.EarliestReset).add(k.Rounding).sub(k.LastSend), maxSpread)
	at = k.LastSend.add(wait / (2 << (2 * (spares - 1))))
	if promise, promised := c.refillAt(now, k.Limit-k.MinRemaining-d.cost, k.Limit); promised && spares == 1 {
		at = max(at, promise)
	}
	return at, spares
}

// nextEndTest is nextTest while the window may be fixed. Spares go at the moments when it
// may end. Until the candidates are trusted, one more confirms the promised end, unless the
// headroom covers that request.
func (k *counter) nextEndTest(spares int, covered bool) (instant, int) {
	w := &k.Candidates.Fixed
	end := w.surelyOver()
	if end == 0 {
		return 0, 0
	}
	before := end
	if covered && !k.ResetUnknown {
		before = min(end, k.Reset)
	}
	first, ends := w.possibleEnds(k.LastSend, before)
	tests := ends
	if !k.Candidates.trusted() && !covered {
		tests++
	}
	spares = min(spares, tests)
	if spares == 0 {
		return 0, 0
	}
	// With fewer spares than moments, they are spaced as in a binary search.
	if i := (tests - 1) / (spares + 1); i < ends {
		return first.after(i, time.Second), spares
	}
	return end, spares
}
