package limitstate

import (
	"math"
	"slices"
	"time"
)

// This file searches for the hypothesis that best explains a history. It tries each model
// with many windows or rates, and fit.go tests each.

const (
	// windowStep is the ratio between neighbouring windows that are tried, and rateStep
	// between a bucket's rates.
	windowStep   = 1.04
	rateStep     = 1.04
	fineRateStep = 1.002
	// maxSpeedUp caps a guess at a bucket's rate, as a multiple of the lowest that fits.
	maxSpeedUp = 2
	// bisectPercent is where among the rates that fit the next guess lies. It is a little
	// below the middle, since a guess that is too high draws a throttle.
	bisectPercent = 40
	// bucketAdvantage is how much more than a window a bucket must allow, to be preferred.
	bucketAdvantage = 1.2
	// The rates that are tried run from the history's average over maxRateDeficit, since a
	// full bucket gave part of that, to maxRateRatio times it.
	maxRateDeficit, maxRateRatio = 32, 64
	// fixedPhases is at how many of the latest resumptions a fixed window may have begun.
	fixedPhases = 3
)

// concurrency tests a cap on requests in flight. That fits the first burst against almost any
// limiter, so it counts only from the second run of refusals.
func (f *fitter) concurrency() (fit, bool) {
	found, ok := f.test(hypothesis{Shape: Shape{Model: Concurrency, Window: f.rtt}})
	return found, ok && found.runs > 1
}

// best returns the fit to go by, if any hypothesis fits. Of the simplest window that fits
// and a bucket, it is the one that allows more. A guess that is too high costs one throttle,
// which corrects it, while one that is too low wastes quota unseen.
func (f *fitter) best() (fit, bool) {
	if found, ok := f.concurrency(); ok {
		return found, true
	}
	window, isWindow := f.bestWindow()
	bucket, isBucket := f.bestBucket()
	// The models with more parameters fit more by luck, so a bucket is preferred to those
	// unless it allows much less.
	advantage := bucketAdvantage
	if window.Model == WindowCounter || window.CountsRefusals {
		advantage = 1 / bucketAdvantage
	}
	if isBucket && (!isWindow || float64(bucket.interval())*advantage < float64(window.interval())) {
		return bucket, true
	}
	return window, isWindow
}

func (f *fitter) length() time.Duration { return f.history[len(f.history)-1].To.sub(f.history[0].From) }

// longestInterval bounds the time in which a bucket regains one request, by the refusal that
// comes before the fitted part. A bucket was empty then, so all that it has accepted since is
// refill. Without this bound, a large bucket that hardly refills would fit any short history.
func (f *fitter) longestInterval() float64 {
	empty, last := f.history.until(f.since-1).lastRefusal(), f.history.lastRefusal()
	if empty < 0 || empty == last {
		return math.Inf(1)
	}
	accepted, _ := f.history[empty:last].since(0)
	refilled := accepted - f.history[empty].InFlight // those may have been counted before the refusal
	return rateStep * float64(f.history[last].From-f.history[empty].From) / float64(max(0, refilled))
}

func (f *fitter) bestBucket() (fit, bool) {
	total := 0
	for _, e := range f.history {
		total += e.Accepted
	}
	var fits []fit // by rising rate
	average := max(f.length(), time.Millisecond) / time.Duration(max(1, total))
	closest, least := 0.0, math.Inf(1)
	search := func(from, to, step float64) {
		for interval := from; interval > to; interval /= step {
			found, ok := f.test(hypothesis{Shape: Shape{Model: TokenBucket, Limit: 1, Window: time.Duration(interval)}})
			if ok {
				fits = append(fits, found)
			}
			if found.overlap < least {
				closest, least = interval, found.overlap
			}
		}
	}
	search(min(maxRateDeficit*float64(average), f.longestInterval()), float64(average)/maxRateRatio, rateStep)
	if len(fits) == 0 && closest > 0 { // a long history fits only a narrow range of rates
		search(closest*rateStep, closest/rateStep, fineRateStep)
	}
	if len(fits) == 0 {
		return fit{}, false
	}
	// While a wide range of rates fits, the guess is maxSpeedUp times the lowest. After that
	// it is a binary search, in which each throttle about halves the range.
	lowest := float64(fits[0].interval())
	if float64(fits[len(fits)-1].interval())*maxSpeedUp*maxSpeedUp > lowest {
		return fits[(len(fits)-1)*bisectPercent/100], true
	}
	return fits[slices.IndexFunc(fits, func(found fit) bool { return float64(found.interval())*maxSpeedUp <= lowest })], true
}

// bestWindow tries the models that have a window, in groups from the simplest on.
func (f *fitter) bestWindow() (fit, bool) {
	starts := f.history.resumptions()
	if len(starts) == 0 {
		return fit{}, false
	}
	for _, group := range [][]Shape{
		{{Model: SlidingLog}, {Model: FixedWindow}},
		{{Model: WindowCounter}, {Model: WindowCounter, CountsRefusals: true}, {Model: SlidingLog, CountsRefusals: true}},
	} {
		if found, ok := f.shortestWindow(group, starts); ok {
			return found, true
		}
	}
	return fit{}, false
}

// shortestWindow finds the shortest window with which one of the shapes fits. It prefers a
// rounder one that is less than twice as long.
func (f *fitter) shortestWindow(shapes []Shape, starts []instant) (best fit, ok bool) {
	longest := f.history[len(f.history)-1].To.sub(f.since) + time.Second
	for _, window := range windowLengths {
		if window > longest {
			break
		}
		if ok && roundness(window) <= roundness(best.Window) {
			continue
		}
		if found, fits := f.testWindow(shapes, window, starts); fits {
			if !ok {
				longest = min(longest, 2*window-1)
			}
			best, ok = found, true
		}
	}
	return best, ok
}

// testWindow returns the shape that fits with the highest limit, in a window of the given
// length. Windows may follow the clock, begin with the first request, or have begun when a pause ended.
func (f *fitter) testWindow(shapes []Shape, window time.Duration, starts []instant) (best fit, ok bool) {
	first := starts[len(starts)-1]
	for _, shape := range shapes {
		phases := []instant{first, 0}
		shape.Window = window
		switch shape.Model {
		case FixedWindow:
			phases = append(phases, starts[:min(len(starts), fixedPhases)]...)
		case WindowCounter:
			for i := 1; i < counterPhases; i++ {
				phases = append(phases, first.after(i, window/counterPhases))
			}
		default:
			phases = phases[:1]
		}
		for _, phase := range phases {
			if found, fits := f.test(hypothesis{shape, phase}); fits && (!ok || float64(found.Limit) > float64(best.Limit)*(1+loadTolerance)) {
				best, ok = found, true
			}
		}
	}
	return best, ok
}

// roundLengths are the units in which people choose a window, the largest first.
var roundLengths = []time.Duration{24 * time.Hour, time.Hour, 5 * time.Minute, time.Minute, 30 * time.Second, 10 * time.Second, 5 * time.Second}

// roundness is the largest of roundLengths that divides window, or else 0.
func roundness(window time.Duration) time.Duration {
	for _, unit := range roundLengths {
		if window%unit == 0 {
			return unit
		}
	}
	return 0
}

// windowLengths are those that are tried, in order: whole seconds, windowStep apart, and
// the first few multiples of each round length.
var windowLengths = func() (all []time.Duration) {
	const multiples = 12
	for length := float64(time.Second); length <= float64(maxWait); length *= windowStep {
		all = append(all, time.Duration(length).Round(time.Second))
	}
	for _, unit := range roundLengths {
		for n := range time.Duration(multiples) {
			all = append(all, min((n+1)*unit, maxWait))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}()

// fitHistory returns the best fit to as much of h as any hypothesis explains. It drops the
// older refusals if it must, since the limit may have changed. A bucket that is being
// enforced is tried first, since over a long history a long window mimics one.
func fitHistory(h history, rtt time.Duration, enforced Model) (fit, bool) {
	starts := h.resumptions()
	for n := len(starts); enforced == TokenBucket && n > refusalsToEnforce; n = min(n-1, n/2+1) {
		f := fitter{history: h, since: starts[n-1], rtt: rtt}
		if found, ok := f.concurrency(); ok {
			return found, true
		}
		if found, ok := f.bestBucket(); ok {
			return found, true
		}
	}
	// The part that is fitted must hold a refusal. So it goes back two resumptions at least,
	// or one if a refusal has come since the latest.
	fewest := 2
	if len(h) > 0 && len(starts) > 0 && starts[0] < h[max(0, h.lastRefusal())].From {
		fewest = 1
	}
	for n := len(starts); n >= fewest; n = min(n-1, n/2+1) {
		f := fitter{history: h, since: starts[n-1], rtt: rtt}
		if found, ok := f.best(); ok {
			return found, true
		}
		block := h.shortestBlock()
		if block == 0 {
			continue
		}
		f.penalty = true
		if found, ok := f.best(); ok {
			found.Penalty = block
			return found, true
		}
	}
	return fit{}, false
}

// shortestBlock is the shortest time from a refusal until a request was accepted again,
// where other refusals came between. It is 0 if none did.
func (h history) shortestBlock() (shortest time.Duration) {
	first := -1
	for i, e := range h {
		switch {
		case e.isRefusal() && first < 0:
			first = i
		case !e.isRefusal() && first >= 0:
			if block := e.From.sub(h[first].From); i-first > 1 && (shortest == 0 || block < shortest) {
				shortest = block
			}
			first = -1
		}
	}
	return shortest
}
