package dialect

import (
	"cmp"
	"net/http"
	"strings"
	"time"
)

// RetryAfter returns the wait that a response's headers ask for, or 0. It uses no profile.
func RetryAfter(h http.Header) time.Duration {
	return new(Dialect).Read(http.StatusServiceUnavailable, h, nil, time.Now()).RetryAfter.V
}

// wait is the best Retry-After so far.
type wait struct {
	Maybe[time.Duration]
	subsecond bool // stated in a unit below the second
}

// consider keeps the longer of two waits. If they are within a second and only one
// is in a sub-second unit, it keeps that one: the other is the same wait, rounded.
func (w *wait) consider(d time.Duration, subsecond bool) {
	better := d > w.V
	if subsecond != w.subsecond && (d-w.V).Abs() < time.Second {
		better = subsecond
	}
	if better || !w.OK {
		*w = wait{some(d), subsecond}
	}
}

// readRetryAfter reads a delay or a date. Unlike [parseReset], it never takes a
// large number for an epoch, since waits of many hours are real.
func (r *reader) readRetryAfter(f field) {
	unit := cmp.Or(f.scale, r.dialect.RetryAfterUnit.duration())
	for _, line := range f.lines {
		line = unquote(line)
		if at, ok := parseDate(line); ok {
			r.wait.consider(min(max(at.Sub(r.origin), 0), MaxRetryAfter), false)
			r.annotate(f.header, "the moment to try again")
			continue
		}
		// A proxy may have joined repeated lines.
		for item := range strings.SplitSeq(line, ", ") {
			if d, ok := parseDelta(item, unit); ok {
				r.wait.consider(d, unit < time.Second)
				r.annotate(f.header, "how long to wait before trying again")
			} else {
				r.ignore(f.header, "neither a delay nor a date")
			}
		}
	}
}
