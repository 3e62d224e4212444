package limitstate

import (
	"math"
	"time"
)

// This file is how a hiddenLimit answers a throttle: whether the scope is held, and how long.

const (
	// refusalsInRun in a row are unlikely to be random: with 5% refused, one in 8,000.
	refusalsInRun = 3
	// refusalsBeyondChance is a run that chance does not give even in a sync of millions.
	refusalsBeyondChance = 2 * refusalsInRun
	// shareMemory is over about how many requests the share of refusals is averaged.
	shareMemory = 64
	// maxIgnoredRetryAfter is the longest Retry-After that may hold only its own request.
	// A longer one is meant for the whole scope.
	maxIgnoredRetryAfter = 5 * time.Second
	// A throttle agrees with a guess between these shares of its limit.
	minExpectedLoad, maxExpectedLoad = 0.8, 1.25
	// capDecrease is the most by which one throttle lowers a cap on requests in flight,
	// unless that is by less than one request.
	capDecrease = 0.9
	// minPause is the shortest that a hypothesis gives.
	minPause = 10 * time.Millisecond
	// Once every request has been refused for longBlock, the gap between probes is a quarter
	// of the time so far, up to maxProbeGap. With the usual backoff, a spent daily limit would
	// draw thousands of throttles.
	longBlock        = 2 * time.Minute
	longBlockDivisor = 4
	maxProbeGap      = time.Hour
	// successBefore503 is how recent a success must be, for a run of 503s to be a limiter's.
	successBefore503 = time.Second
)

// A refusal is a throttle that no reported quota explains.
type refusal struct {
	observation
	retryAfter time.Duration
	// unsure marks a 503 that may be an ordinary failure.
	unsure bool
}

// others is how many requests were in flight beside a refused one.
func (h *hiddenLimit) others(r refusal) int {
	// A slow refusal overlaps more requests than were ever in flight at once.
	return min(r.overlap, max(int(r.position.seq-r.position.doneBefore-1), r.inFlight, h.MaxInFlight-1))
}

// refuse records a throttle. It reports whether that puts the scope on hold, and what is
// known of the length.
func (h *hiddenLimit) refuse(r refusal) (_ pause, hold bool) {
	h.History.withdraw(r.sent)
	successes := h.Successes
	if r.ticket == h.LastRefused+1 { // a success between the two answers was of an earlier request
		h.Run = max(h.Run, h.LastRun)
	}
	h.Run, h.Successes = h.Run+1, 0
	h.LastRefused, h.LastRun = r.ticket, h.Run
	h.Share += (1 - h.Share) / shareMemory
	together := r.sent < h.RefusedAt
	h.History.refuse(event{From: r.sent, Refused: 1, InFlight: h.others(r)}, together)
	if !together {
		h.RefusedAt = r.now
	}
	if r.unsure && h.State == tentative && h.Paused && !together { // it may be an outage
		h.State, h.Paused, h.Uses503 = noThrottles, false, false
	}
	if h.State == tentative && !h.Paused && !together { // the guess may be far off by now
		if found, ok := h.fit(h.History.until(r.sent)); ok {
			h.adopt(found)
		}
	}
	switch {
	case h.isChance(r):
		h.Unexamined503 = h.Unexamined503 || r.unsure
		return pause{}, false
	case h.isOverCap(r, together, successes):
		if !together {
			h.lowerCap(h.others(r))
		}
		return pause{}, false
	case together && h.Paused:
		return pause{}, true
	}
	load := h.loadAt(r.sent, h.Guess, h.others(r))
	if announced := r.retryAfter - headerResolution; announced > 0 {
		h.History.refuse(event{From: r.sent.add(min(announced, maxWait)), InFlight: math.MaxInt32}, false)
	}
	if !h.paces(r.now) {
		h.State, h.Guess, h.MaxInFlight = tentative, hypothesis{}, 1
	}
	again := h.Paused
	h.RefusedAt, h.Paused, h.Uses503 = r.now, true, h.Uses503 || r.unsure
	if again {
		return h.pauseAgain(r.now), true
	}
	h.Pause, h.RefusedSent, h.Overtook = 0, r.sent, 0
	if h.expects(load) {
		h.Pause = h.expectedPause(r.now)
	}
	h.endExploration()
	return pause{expected: h.Pause, longest: h.nextRoundLength(r.now)}, true
}

// expects reports whether the guess explains a throttle that came at the given load.
func (h *hiddenLimit) expects(load float64) bool {
	limit := float64(h.Guess.Limit)
	return h.Guess.Model != 0 && h.Guess.Model != Concurrency &&
		load+1 > minExpectedLoad*limit/(1+h.Gain) && (h.Gain == 0 || load-1 <= maxExpectedLoad*limit)
}

// isChance reports whether a throttle may be one of those that come at random.
func (h *hiddenLimit) isChance(r refusal) bool {
	if r.unsure { // a run of 503s counts only at its start, and right after a success
		return h.Run != refusalsInRun || h.Share > maxRandomShare || h.Paused || r.sent > h.AcceptedAt.add(successBefore503)
	}
	// Where a large share is shed, so are longer runs.
	likely := h.Run < refusalsInRun || h.Probation == 0 && h.Run < refusalsBeyondChance || h.Sheds && h.Run < 2*refusalsBeyondChance
	return h.State == atRandom && likely && r.retryAfter <= maxIgnoredRetryAfter && (h.Share <= maxRandomShare || h.Sheds)
}

// isOverCap reports whether a cap on requests in flight explains a throttle. The scope then
// needs no hold, since the next answer makes room. successes counts those since the last
// refusal. A cap that is one too high allows one fewer than itself; with fewer still, lowering
// it has not helped.
func (h *hiddenLimit) isOverCap(r refusal, together bool, successes int) bool {
	return h.Guess.Model == Concurrency && h.paces(r.now) && !h.Paused && (together || successes >= max(1, h.Guess.Limit-1)) &&
		r.overlap > 0 && 2*(r.overlap+1) > h.Guess.Limit && r.retryAfter <= maxIgnoredRetryAfter
}

// lowerCap is the decrease of AIMD (additive increase, multiplicative decrease), for a
// request that was refused with so many others in flight. Exploration is the increase.
func (h *hiddenLimit) lowerCap(others int) {
	allowed := h.explored().Limit
	if h.State == tentative { // the limit has just been fitted
		allowed++
	}
	guess := h.Guess
	guess.Limit = max(1, min(allowed-1, max(others, int(capDecrease*float64(allowed)))))
	h.endExploration()
	h.changeGuess(guess)
	h.State, h.MaxInFlight = enforcing, 0
	if h.LastGain == 0 {
		h.Misses++
	}
	if noCapHelps := h.Misses > 2*missesToForget || h.Misses > misfitsToDecide && !h.NotRandom; noCapHelps && h.Share <= maxRandomShare {
		h.treatAsRandom()
	}
}

// expectedPause is how long the guess takes to have room again. A bucket gets back its
// margin, so that what follows measures its rate well.
func (h *hiddenLimit) expectedPause(now instant) time.Duration {
	load := float64(h.Guess.Limit - 1)
	if h.Guess.Model == TokenBucket {
		load -= h.Guess.margin() * load / float64(h.Guess.Limit)
	}
	return max(h.Guess.Penalty, minPause, h.loadFallsTo(now, h.Guess, 0, load, maxTimerLag).sub(now))
}

// pauseAgain is the pause after a probe that was refused.
func (h *hiddenLimit) pauseAgain(now instant) pause {
	p := pause{longest: h.nextRoundLength(now)}
	if blocked := now.sub(h.RefusedSent); blocked >= longBlock {
		p.expected = min(blocked/longBlockDivisor, maxProbeGap)
		if p.longest > 0 && p.longest < 2*p.expected {
			p.expected = p.longest
		}
	} else if h.Guess.Model == TokenBucket && h.Pause > 0 && 2*h.Pause < time.Second {
		h.Pause *= 2
		p.expected = h.Pause
	}
	return p
}

// After a throttle that no guess expected, probes go when the accepted requests are this
// many seconds old. Each probe that is too early is a throttle, and each that is late wastes
// quota, so a limit of at least manyRequests gets more of them.
var (
	fewProbes  = []int{1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 86400}
	manyProbes = []int{1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1800, 3600, 86400}
)

const (
	manyRequests = 50
	// minProbeGap skips a probe that would follow the throttle too closely to find anything.
	minProbeGap = 250 * time.Millisecond
)

// nextRoundLength is the time until a window of a usual length would have ended, had it
// begun with the requests that were last accepted. It is 0 if there are none.
func (h *hiddenLimit) nextRoundLength(now instant) time.Duration {
	starts := h.History.resumptions()
	if len(starts) == 0 {
		return 0
	}
	start, probes := max(starts[len(starts)-1], h.ResumedAt), fewProbes
	if accepted, _ := h.History.since(start); accepted >= manyRequests {
		probes = manyProbes
	}
	for _, seconds := range probes {
		if pause := start.after(seconds, time.Second).sub(now); pause >= minProbeGap {
			return pause + minNoise
		}
	}
	return 0
}

// expects503 reports whether a 503 to a request that leaves now is the limiter's. If probes
// keep drawing one, it is an outage after all.
func (h *hiddenLimit) expects503(now instant) bool {
	return h.Uses503 && h.paces(now) && (!h.Paused || (h.State == enforcing || h.Pause > 0) && h.Run < refusalsBeyondChance)
}
