package limitstate

import "time"

const (
	// staleAfter is how long a reading may be spent with no newer one. After
	// that a probe goes first, since another consumer may have used the quota.
	staleAfter = time.Minute
	// probeOverlapDivisor delays a probe while more than a tenth of the limit is
	// in flight. Those requests would all be subtracted from the probe's reading.
	probeOverlapDivisor = 10
	// nearlyEmptyDivisor lets a quota explain a throttle once a tenth of it or
	// less remains, which requests in flight or another consumer may have spent.
	nearlyEmptyDivisor = 10
	// minPaddedWindow is the shortest window on which a last request, with no spare to
	// test the reset, waits out a second of rounding. On a shorter one that would cost
	// over a tenth of the quota, so it risks one throttle to learn the rounding.
	minPaddedWindow = 10 * time.Second
	// minCounterWait is the smallest limit at which a last request also allows for a window
	// counter. That costs one request's share of a window, until the model is ruled out.
	minCounterWait = 10
	// coveredProbes spaces the probes that the headroom pays for: each waits at least a
	// quarter of the time to the reset.
	coveredProbes = 4
	// earlyProbes is the same for probes before a reset that may be far too late.
	earlyProbes = 16
)

// A counter tracks one quota that the provider reports. The lower bound says what is
// surely left, whatever the provider's algorithm. The candidates find out that algorithm,
// and then say when more comes free. Each other part has a file of its own too.
type counter struct {
	lowerBound
	Candidates candidates
	LastSend   instant
	// EarliestReset is the earliest that the latest reading's reset can be. In a bucket that
	// reports when it will be full, it moves later with each request.
	EarliestReset instant
	resetPolling
	externalSpend
	sharingDetector
	zeroCheck
	costs
}

// A demand is what one request asks of a counter.
type demand struct {
	*Claim
	// cost is the request's, and inFlight that of the others, in the quota's unit.
	cost, inFlight int
	rtt            time.Duration
	// A route's own counter and its pool's track the same quota, and primary marks the one
	// that is believed to match the provider's. Only that one has candidates, smooths
	// requests and reserves for other consumers.
	primary bool
	// measures says that the request must go alone, so that its reading shows its cost.
	measures bool
}

// reserve is how much of the limit a request must leave unspent.
func (k *counter) reserve(now instant, d demand) int {
	reserve := d.reserve(k.Limit)
	if k.headroomYields(now, d.Claim) {
		reserve = Reserve(d.Headroom/2, k.Limit)
	}
	if d.primary && now < k.ExternalUntil {
		reserve = max(reserve, k.externalReserve())
	}
	return k.withPollReserve(reserve)
}

// headroomYields reports whether c may spend half of its headroom: see [Claim.HeadroomWait].
func (k *counter) headroomYields(now instant, c *Claim) bool {
	long := max(k.Window, k.MinWindow+resetUncertainty) >= LongWindow
	return c.HeadroomWait > 0 && long && (k.ResetUnknown || k.Reset.sub(now) > c.HeadroomWait)
}

// spendsHeadroom reports whether a request goes only because the headroom has yielded.
func (k *counter) spendsHeadroom(now instant, d demand) bool {
	return k.headroomYields(now, d.Claim) && k.MinRemaining-d.cost < d.reserve(k.Limit) && k.MinRemaining-d.cost >= k.reserve(now, d)
}

// An allowance is a counter's state for one demand.
type allowance struct {
	// room is what may be spent now by the lower bound, and usable what a whole window allows.
	room, usable int
	// need is the room that the request waits for. A request that costs more than a whole
	// window allows needs only all of that, or it would never go.
	need int
}

func (k *counter) allowance(now instant, d demand) allowance {
	reserve := k.reserve(now, d)
	a := allowance{room: k.MinRemaining - reserve, usable: max(1, k.Limit-reserve)}
	if d.primary && now < k.ExternalUntil {
		a.room = min(a.room, k.MinRemaining-k.expectedExternal(now))
	}
	a.need = min(d.cost+k.savedForDearer(now, d.cost), a.usable)
	return a
}

// predicts reports whether the candidates decide when the quota refills.
func (k *counter) predicts(d demand) bool { return d.primary && k.Candidates.trusted() }

// refillAt is when the candidates promise room for a.need, if they do.
func (k *counter) refillAt(now instant, d demand, a allowance) (instant, bool) {
	return k.Candidates.refillAt(now, k.usedAtMost(d, a), k.Limit)
}

// usedAtMost is how much of the limit may be in use for there to be room for a.need.
func (k *counter) usedAtMost(d demand, a allowance) int {
	held := k.MinRemaining - a.room
	return max(0, k.Limit-held-a.need) - d.inFlight
}

// due returns the earliest time for a request.
func (k *counter) due(now instant, d demand) (instant, Cause) {
	if k.Ignored {
		return 0, ""
	}
	if alone := k.awaitAlone(now, d); alone > now {
		return alone, CauseProbe
	}
	a := k.allowance(now, d)
	switch {
	case a.room >= a.need && now >= k.StaleAt, k.doubtsZero():
		return k.Probe.due(d.rtt), CauseProbe
	case a.room >= a.need:
		return k.smoothed(now, d, a), CauseSpread
	}
	at, cause := k.awaitRefill(now, d, a)
	k.noteWaiting(now, at, d.cost)
	return at, cause
}

// awaitRefill is due for a request that the lower bound does not cover.
func (k *counter) awaitRefill(now instant, d demand, a allowance) (instant, Cause) {
	awaitAnswers := max(k.LastSend.add(probeTimeout(d.rtt)), k.Probe.due(d.rtt))
	if k.predicts(d) {
		at, promised := k.refillAt(now, d, a)
		if promised && k.MinRemaining >= d.cost && k.resetIsSooner(now) { // the headroom serves as a spare
			at = min(at, k.Reset)
		}
		switch {
		case promised && at > now:
			return at, CauseSpent
		case promised:
			return k.Probe.due(d.rtt), CauseProbe
		case d.inFlight > 0:
			return awaitAnswers, CauseProbe
		}
	}
	switch reset := k.probeAt(now, d, a); {
	case now < reset:
		return reset, CauseSpent
	case d.inFlight > k.Limit/probeOverlapDivisor:
		return awaitAnswers, CauseProbe
	}
	return k.Probe.due(d.rtt), CauseProbe
}

// resetIsAssumed reports whether the provider gave no reset, so that it is taken to be a whole
// window after the last reading. That is only the latest that it can be.
func (k *counter) resetIsAssumed() bool { return k.EarliestReset == 0 && !k.ResetUnknown }

// probeAt is when a probe may go, while the candidates are not trusted or promise nothing.
// A probe is covered if the lower bound has room for it, so that it cannot be throttled.
func (k *counter) probeAt(now instant, d demand, a allowance) instant {
	c, covered := &k.Candidates, k.MinRemaining >= d.cost
	// The refill may come long before an assumed reset, so a covered probe goes as soon as any
	// model has room.
	if covered && k.resetIsAssumed() {
		soonest := k.LastSend.add(k.Reset.sub(k.LastSend) / earlyProbes)
		if !d.primary { // it has no models, and the primary counter's hold the request too
			return soonest
		}
		if at, predicted := c.earliestRefill(now, k.usedAtMost(d, a), k.Limit); predicted {
			return min(k.Reset, max(at, soonest))
		}
	}
	if !d.primary {
		return k.Reset
	}
	// Only a fixed window is sure to have room at its reset, and none before.
	if promise, promised := k.refillAt(now, d, a); promised && !c.has(FixedWindow) {
		switch {
		case covered:
			return min(k.Reset, max(promise, k.LastSend.add(k.Reset.sub(k.LastSend)/coveredProbes)))
		case c.Failures == 0:
			return promise
		}
		return max(promise, k.Reset.add(k.Rounding))
	}
	if covered && !c.has(FixedWindow) && c.has(WindowCounter) && c.Counter.Previous > 0 { // it may be refilling
		return min(k.Reset, k.LastSend.add(max(minProbeGap, k.Reset.sub(k.LastSend)/earlyProbes)))
	}
	window := max(k.Window, k.MinWindow+headerResolution)
	hadSpare := d.Burst < 1 && sparesIn(a.usable/a.need) > 0
	if !k.RoundsDown && (covered || !hadSpare && window < minPaddedWindow) {
		return k.Reset
	}
	if end, n := c.Fixed.possibleEnds(max(k.LastSend, k.Reset-1), k.Reset.add(k.Rounding)); covered && c.has(FixedWindow) && n > 0 {
		return end
	}
	// It waits until the reset has passed however it was rounded, and until a window counter
	// would have regained one request.
	at := k.Reset.add(k.Rounding)
	if requests := k.Limit / d.cost; !covered && k.Rounding > 0 && c.has(WindowCounter) && requests >= minCounterWait {
		at = at.add(window / time.Duration(requests))
	}
	return at
}

// forecast returns the earliest time for a request that is queued behind ahead others.
func (k *counter) forecast(now instant, d demand, ahead int) instant {
	a := k.allowance(now, d)
	cost := min(d.cost, a.usable)
	if d.measures { // nothing is refused on an estimate that has yet to be measured
		cost = 1
	}
	fit, perWindow := max(0, a.room)/cost, a.usable/cost
	if ahead < fit || k.Ignored || k.doubtsZero() {
		return now
	}
	if shape := k.Candidates.shape(k.Limit); k.predicts(d) && shape.Model > FixedWindow {
		// A steady refill comes before the reset, which may be when the quota is full.
		if first, promised := k.refillAt(now, d, a); ahead == 0 && promised {
			return first
		}
		return now.after(ahead-fit, shape.Window/time.Duration(max(1, k.Limit/cost)))
	}
	if k.ResetUnknown && ahead > 0 {
		return now
	}
	return max(now, k.Reset).after((ahead-fit)/perWindow, max(k.Window, k.MinWindow))
}

// take charges one request. It is a probe if the bound is stale, or if it relies on a
// refill that is large or not promised. Smoothing counts it as sent at slot.
func (k *counter) take(now, slot instant, d demand, ticket int64) {
	a := k.allowance(now, d)
	if uncovered := a.room < a.need; uncovered && !k.refillsSteadily(now, d) || !uncovered && now >= k.StaleAt || k.doubtsZero() {
		k.Probe.send(now, ticket)
	}
	if k.MinRemaining < d.cost {
		// This request spends the one that the reset guarantees, so earlier
		// requests' readings are outdated.
		k.RaisedTicket = ticket - 1
	}
	k.MinRemaining, k.LastSend = max(0, k.MinRemaining-d.cost), slot
	k.Spent.add(d.cost, 0, k.Limit)
	k.noteTaken(d.cost)
	if d.measures {
		k.DrainUntil = now.add(probeTimeout(d.rtt))
	}
}

// refillsSteadily reports whether the candidates promise only a little more than the
// latest reading showed. A whole new window is confirmed first, in case its limit has changed.
func (k *counter) refillsSteadily(now instant, d demand) bool {
	promised := k.Limit - k.Candidates.maxUsed(now, k.Limit) - d.inFlight
	return k.predicts(d) && 2*(promised-k.MinRemaining) <= k.Limit
}

// observe updates the counter with a reading, and classifies the reading.
func (k *counter) observe(s *sample, obs observation, d demand) readingKind {
	limit := max(s.id.Limit, k.Limit)
	if s.id.Limit == 0 {
		limit = max(limit, s.remaining+d.cost)
	}
	if limit != k.Limit {
		k.Candidates.restart()
	}
	k.Limit, k.Window, k.Weighted = limit, s.window, s.weighted
	passed := s.bounds.Reported <= obs.now.add(Imminent) && obs.sent >= k.Reset && s.remaining <= k.MinRemaining
	if s.bounds.By != 0 && (passed || obs.throttled && obs.sent >= k.Reset && obs.sent < k.Reset.add(k.Rounding)) {
		k.RoundsDown = true
	}
	before := k.MinRemaining
	k.checkZero(s, obs, d.cost)
	reset, sentAfterReset := k.nextReset(s, obs, d), obs.sent >= k.Reset
	kind := k.lowerBound.observe(s, obs, reset, k.ResetUnknown)

	foreign := 0
	if kind == readingExternal && !k.Weighted { // a drop in points is a cost above its estimate
		foreign = before - s.remaining
		k.recordExternalSpend(foreign, obs.now, reset)
	}
	if d.primary {
		k.Candidates.observe(k.evidenceOf(s, obs, d, foreign))
	}
	if kind != readingOutdated {
		k.EarliestReset = s.bounds.After
		k.renew(obs.now)
		if sentAfterReset {
			k.StaleAt = max(k.StaleAt, obs.now.add(minFreshFor))
		}
	}
	return kind
}

// renew extends the time for which MinRemaining may be spent without a probe.
func (k *counter) renew(now instant) {
	k.StaleAt = now.add(staleAfter)
	if steady := k.Candidates.trusted() && !k.Candidates.has(FixedWindow); !k.ResetUnknown && !steady {
		k.StaleAt = min(k.StaleAt, k.Reset)
	}
}
