package limitstate

import "time"

// tentativeLasts is how long a guess is kept with no further throttle.
const tentativeLasts = 2 * time.Minute

// A hiddenState is how much is known of a scope's hidden limit. The values are stored.
type hiddenState uint8

const (
	// noThrottles has seen none that a reported quota does not explain.
	noThrottles hiddenState = iota
	// tentative has a guess, and bounds only the requests in flight, so that the next
	// throttle is cheap.
	tentative
	// enforcing keeps to a hypothesis that several throttles agree with.
	enforcing
	// atRandom has seen throttles that no limit explains, as from a provider that sheds load.
	// Each delays only its own request.
	atRandom
)

// A hiddenLimit is a limit that the provider enforces and does not report. It is found
// from the history of what was accepted and refused:
//
//	noThrottles ⇄ tentative ⇄ enforcing
//	                  ⇅           ⇅
//	                    atRandom
//
// A throttle starts a pause, which lasts until a later request is accepted (refusal.go). The
// history is then fitted anew, and that sets the state (refit.go). An enforced limit is
// dropped if exploration no longer finds it (exploration.go).
//
// This guarantees nothing, since a hidden limit can be found only by exceeding it.
type hiddenLimit struct {
	State   hiddenState
	History history
	Guess   hypothesis
	// MaxInFlight is how many requests may be in flight before the rest are spaced out.
	MaxInFlight int
	WidenedAt   instant
	LastSend    instant

	// RefusedAt is when the latest refusal came. Those that were in flight together count once.
	RefusedAt instant
	// Paused says that no request sent after RefusedAt has been accepted yet.
	Paused bool
	// ResumedAt is when the request left whose success ended the latest pause.
	ResumedAt instant
	// AcceptedAt is when the latest success came.
	AcceptedAt instant
	// Pause is the length that Guess predicted for the latest pause, or 0 if it did not
	// expect that throttle.
	Pause time.Duration
	// Run counts the refusals since the last acceptance, and Share is a moving average of
	// the share of requests that are refused.
	Run   int
	Share float64
	// LastRefused is the latest refusal's ticket number, and LastRun what Run was then.
	LastRefused int64
	LastRun     int
	// RefusedSent is when the request left that began the pause. Overtook counts those that
	// left after it and were accepted.
	RefusedSent instant
	Overtook    int
	// Misses counts the pauses that no exploration caused. It returns to 0 when Successes,
	// which counts those since the latest refusal, reaches minExploreGap.
	Misses, Successes int
	// Misfits counts the pauses since a hypothesis last explained them. FittedAt is the
	// latest fit of throttles that seemed random, or of 503s.
	Misfits  int
	FittedAt instant
	// Reexamined counts those fits, while they find nothing.
	Reexamined int
	// Uses503 says that the limiter refuses with 503, as nginx does by default.
	// Unexamined503 says that a 503 has come since FittedAt, which may be the limiter's.
	Uses503, Unexamined503 bool
	// IntervalBeforeSlowing is the time between requests when slowDown began, or 0.
	// Sheds says that slowing has not helped, so the provider seems to be shedding load.
	IntervalBeforeSlowing time.Duration
	Sheds                 bool
	// Probation is how many more successes it takes until random throttles bound nothing.
	Probation int
	// NotRandom says that a run of refusals has been too long for chance.
	NotRandom bool
	// RTT is the average round trip of an accepted request. MinRTT is near the shortest recent
	// one, which includes no queueing.
	RTT, MinRTT time.Duration

	exploration
}

// memory is how long a send or a throttle stays relevant under the guess.
func (h *hiddenLimit) memory() time.Duration { return tentativeLasts + 2*h.Guess.Window }

// paces reports whether the limit may delay a request.
func (h *hiddenLimit) paces(now instant) bool {
	return h.State == enforcing || h.State == tentative && (h.Paused || now < h.ResumedAt.add(h.memory()))
}

// due returns the earliest time for a request, with so many others in flight.
func (h *hiddenLimit) due(now instant, inFlight int, rtt time.Duration) (instant, Cause) {
	if h.State == atRandom && h.Probation > 0 && inFlight > (probationLength-h.Probation)/probationStep {
		return h.LastSend.add(probeTimeout(rtt)), CauseInFlight
	}
	if !h.paces(now) {
		return 0, ""
	}
	guess := h.explored()
	if guess.Model == Concurrency {
		if inFlight >= max(guess.Limit, h.MaxInFlight) {
			return h.LastSend.add(defaultTimeout + settleGrace), CauseInFlight
		}
		return 0, ""
	}
	var at instant
	if inFlight >= h.MaxInFlight {
		at = h.LastSend.add(guess.interval())
		if h.State == tentative {
			at = max(at, h.LastSend.add(h.RTT))
		}
	}
	if h.State == enforcing {
		at = max(at, h.roomAt(now, guess, rtt))
	}
	return at, CauseRate
}

// predictable reports whether the limit is sure enough to refuse a request by.
func (h *hiddenLimit) predictable() bool {
	return h.State == enforcing && h.Confirmed > 0 && h.Gain == 0 && h.Guess.Model != Concurrency
}

// forecast returns the earliest time for a request that is queued behind ahead others.
func (h *hiddenLimit) forecast(now instant, ahead int, rtt time.Duration) instant {
	if ahead == 0 {
		return h.roomAt(now, h.Guess, rtt)
	}
	return now.after(max(0, ahead-h.Guess.Limit), h.Guess.interval())
}

const (
	// counterMargin slows a window counter, which at its full rate is always at its limit.
	counterMargin = 1.02
	// maxLagDivisor caps the allowance for a request's travel time at a tenth of the window.
	maxLagDivisor = 10
)

// The gate waits for a guessed bucket to refill for at most maxRefillWait, or for minRefill
// requests if that takes longer. The guess may be wrong: any few throttles after a long run of
// successes fit a large, slow bucket that has just run out.
const (
	maxRefillWait = 10 * time.Second
	minRefill     = 10
)

// maxRefill is that bound in requests.
func (h *hypothesis) maxRefill() float64 {
	return max(minRefill, float64(maxRefillWait)/float64(max(1, h.interval())))
}

// margin is how many requests of a guessed bucket are left unspent, to absorb jitter and any
// error in the rate.
func (h *hypothesis) margin() float64 { return min(float64(h.Limit)/2, h.maxRefill()) }

// roomAt is when the enforced guess has room for one more request.
func (h *hiddenLimit) roomAt(now instant, guess hypothesis, rtt time.Duration) instant {
	// A request may have been counted up to a round trip after it left, and usually halfway.
	lag, capacity, since := min(rtt/2, guess.Window/maxLagDivisor)+maxTimerLag, float64(guess.Limit), instant(0)
	var spaced instant
	switch guess.Model {
	case TokenBucket:
		lag, capacity = 0, max(1, capacity-guess.margin())
	case WindowCounter:
		capacity = max(1, capacity/counterMargin)
		if now < h.ResumedAt.add(guess.Window) {
			break
		}
		// The phase is known only roughly, and with an even pace it does not matter.
		if h.loadAt(now, hypothesis{Shape: Shape{Model: SlidingLog, Window: 2 * guess.Window}}, 0) >= capacity/2 {
			spaced = h.LastSend.add(time.Duration(float64(guess.interval()) * counterMargin))
		}
		guess.Model, capacity = SlidingLog, float64(guess.Limit)
	case FixedWindow: // what suits a sliding log suits a fixed window of any phase
		guess.Model, since = SlidingLog, h.ResumedAt
	default:
	}
	return max(spaced, h.loadFallsTo(now, guess, since, capacity-1, lag))
}

// loadAt is how much of the guessed limit the history had in use at a moment.
func (h *hiddenLimit) loadAt(at instant, guess hypothesis, inFlight int) float64 {
	m := guess.meter()
	h.History.until(at).replay(m, 0, guess.CountsRefusals, nil)
	return m.load(at, inFlight)
}

// loadFallsTo is when the requests sent from since on use no more of the guessed limit than
// load, if the provider counted each lag after it left.
func (h *hiddenLimit) loadFallsTo(now instant, guess hypothesis, since instant, load float64, lag time.Duration) instant {
	const epsilon = 1e-6
	m := guess.meter()
	// Under a guess that is too slow, the history counts far more than the bucket holds. The cap
	// keeps the wait for that excess within maxRefill.
	if bucket, ok := m.(*bucketMeter); ok {
		bucket.maxUsed = load + 1 + guess.maxRefill()
	}
	h.History.replay(m, since, guess.CountsRefusals, nil)
	latest := min(now.after(maxRefusals, guess.Window), now.add(maxWait))
	at, found := firstMoment(now, latest, func(t instant) bool { return m.load(t.add(-lag), 0) <= load+epsilon })
	if !found {
		return latest
	}
	return at
}

// take records a send.
func (h *hiddenLimit) take(now instant, inFlight int) {
	if h.State == tentative && !h.paces(now) {
		*h = hiddenLimit{}
	}
	// Sends from before an idle time or a long hold no longer count under the guess. Kept, they
	// would make that time part of the next fit, which would then find a far lower rate.
	if h.State == enforcing && now > h.LastSend.add(h.memory()) {
		h.History = nil
	}
	size := quietEvents
	if h.State != noThrottles || h.FittedAt != 0 || h.Unexamined503 {
		size = maxEvents
	}
	if h.State == enforcing {
		h.explore(now, h.loadAt(now, h.Guess, inFlight)+1 >= float64(h.Guess.Limit)/2)
	}
	h.History.send(now, inFlight, size)
	h.LastSend = absorbTimerDelay(h.LastSend.add(time.Duration(float64(h.Guess.interval())*counterMargin)), now)
}
