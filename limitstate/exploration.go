package limitstate

import (
	"math"
	"time"
)

const (
	// firstGain is the share by which an exploration first speeds up. It doubles with each
	// round that draws no throttle.
	firstGain = 0.1
	// maxGain is the gain past which the hidden limit is dropped, since nothing is throttled.
	maxGain = 30
	// minRound is the fewest requests in a round.
	minRound = 10
	// minExploreGap and maxExploreGap bound the requests between two explorations. Each exploration ends
	// in a throttle, so at maxExploreGap they cost a tenth of a percent.
	minExploreGap, maxExploreGap = 100, 1000
	// firstCapGap replaces minExploreGap until a cap on concurrency is confirmed. One request
	// too few wastes much of a small cap.
	firstCapGap = minExploreGap / 3
	// maxGapDoublings keeps the doubling of the gap from overflowing.
	maxGapDoublings = 10
	// penaltyDivisor keeps the penalties that explorations draw to 2% of the time.
	penaltyDivisor = 50
	// sameRate is the ratio within which a new guess confirms the old one.
	sameRate = 1.1
)

// exploration is the part of a hiddenLimit that finds out whether the enforced limit is too
// low, by a wrong guess or because it has been raised. After some requests at the limit,
// the window is shortened step by step until a throttle comes. Each throttle that confirms
// the guess doubles the requests until the next try.
type exploration struct {
	// Gain is the share by which the rate is raised, or 0. LastGain is what it was at the
	// latest throttle.
	Gain, LastGain float64
	// Accepted counts the requests at the limit, in this round or since the last exploration.
	Accepted int
	// Confirmed counts the explorations that found the limit where it was.
	Confirmed int
	// BindsUntil is until when the client counts as sending all that the limit allows. Only
	// such requests count toward an exploration.
	BindsUntil instant
}

// explored is the guess, as far as an exploration has raised it.
func (h *hiddenLimit) explored() hypothesis {
	guess := h.Guess
	switch {
	case h.Gain == 0:
	case guess.Model == Concurrency:
		guess.Limit += int(math.Ceil(h.Gain * float64(guess.Limit)))
	case guess.Model == TokenBucket:
		guess.Window = time.Duration(float64(guess.Window) / (1 + h.Gain))
	default:
		guess.Model, guess.Window = SlidingLog, time.Duration(float64(guess.Window)/(1+h.Gain))
		if h.Guess.Model == WindowCounter {
			guess.Model = WindowCounter
		}
	}
	return guess
}

// round is for how many requests an exploration keeps one rate. That is the limit, but a large
// bucket counts as only twice its margin: a throttle comes once the margin is spent.
func (h *hypothesis) round() int {
	if h.Model == TokenBucket {
		return int(2 * h.margin())
	}
	return h.Limit
}

// explore counts a send under an enforced guess. loaded says that it finds the limit at
// least half used.
func (h *hiddenLimit) explore(now instant, loaded bool) {
	guess := h.Guess
	if loaded || guess.Model == TokenBucket && now < h.LastSend.add(2*guess.interval()) {
		h.BindsUntil = now.add(2*guess.Window + time.Second)
	}
	if now > h.BindsUntil { // a client that sends less shows nothing of the limit
		h.Gain = 0
		return
	}
	h.Accepted++
	gap := min(minExploreGap<<min(h.Confirmed, maxGapDoublings), maxExploreGap)
	if h.Confirmed == 0 && guess.Model == Concurrency {
		gap = firstCapGap
	}
	gap = max(gap, 2*guess.round(), int(penaltyDivisor*guess.Penalty/max(1, guess.interval())))
	switch {
	case h.Gain == 0 && h.Accepted >= gap:
		h.Gain, h.Accepted = firstGain, 0
	case h.Gain > maxGain:
		*h = hiddenLimit{}
	case h.Gain > 0 && h.Accepted >= max(guess.round(), minRound):
		h.Gain, h.Accepted = 2*h.Gain, 0
	}
}

// endExploration is called at a throttle.
func (x *exploration) endExploration() {
	if x.Gain > 0 {
		x.Confirmed++
	}
	x.Gain, x.LastGain, x.Accepted = 0, x.Gain, 0
}

// changeGuess replaces the guess. One with another rate is explored again soon.
func (h *hiddenLimit) changeGuess(guess hypothesis) {
	before, after := float64(h.Guess.interval()), float64(guess.interval())
	if before > after*sameRate || after > before*sameRate || guess.Model == Concurrency && guess.Limit != h.Guess.Limit {
		h.Confirmed = 0
	}
	h.Guess = guess
}
