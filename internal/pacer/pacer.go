// Package pacer makes the requests of one provider wait until they may be sent. It joins
// three parts under one lock:
//
//	fairqueue   which of the waiting requests is tried next
//	admission   whether that one may go now, by quotas, breakers, caps and the retry budget
//	statesync   how admission's state is stored, and shared between replicas
//
// Its own part is time. One timer wakes the queue when an obstacle is due to end, and each
// answer wakes the requests that it may have cleared. A request leaves with a permit, or is
// refused: as soon as a forecast shows that it would miss its deadline (load shedding), or
// when the queue is full. A client's own time-out brings the deadline forward, and its repeat
// of a request keeps that request's place.
//
// Nothing is logged, and no caller's function is called, while the lock is held. The package
// knows nothing of HTTP.
package pacer

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quotagate/quotagate/breaker"
	"github.com/quotagate/quotagate/internal/pacer/admission"
	"github.com/quotagate/quotagate/internal/pacer/fairqueue"
	"github.com/quotagate/quotagate/internal/telemetry/activity"
	"github.com/quotagate/quotagate/internal/telemetry/eventlog"
)

// A Pacer admits the requests of one provider. It is safe for concurrent use.
type Pacer struct {
	log     *eventlog.Log
	started time.Time
	closed  chan struct{}

	// mu is released by unlock, which then emits the events and wakes the finished waiters.
	mu       sync.Mutex
	events   eventlog.Buffer
	finished []*waiter

	admission *admission.Controller
	queue     *fairqueue.Queue[*waiter, obstacle]
	arrivals  int64
	absent    absentees
	drain     drainRate
	timer     *time.Timer
	armedFor  time.Time

	answers        answerTimes
	answersByRoute map[string]*answerTimes

	// records is admission's count of them, as of the latest unlock.
	records atomic.Int64
}

// New returns a pacer that knows nothing yet.
func New(log *eventlog.Log) *Pacer {
	p := &Pacer{log: log, started: time.Now(), closed: make(chan struct{}), queue: fairqueue.New[*waiter, obstacle]()}
	p.absent.byTopic, p.answersByRoute = map[fairqueue.Topic][]*absence{}, map[string]*answerTimes{}
	p.admission = admission.New(syncHost{p}, &p.events)
	return p
}

// now follows the monotonic clock, so that setting the wall clock neither refills a quota
// nor prolongs a hold.
func (p *Pacer) now() time.Time { return p.started.Add(time.Since(p.started)) }

// lock returns the time at which it got the lock.
func (p *Pacer) lock() time.Time {
	p.mu.Lock()
	return p.now()
}

// unlock wakes the waiters last, so that a refusal is in the log before its client hears of it.
func (p *Pacer) unlock() {
	events, finished := p.events.Take(), p.finished
	p.finished = nil
	p.records.Store(int64(p.admission.Records()))
	p.mu.Unlock()
	p.log.Emit(events)
	for _, w := range finished {
		close(w.done)
	}
}

// Records counts the scopes and limits that are kept in memory.
func (p *Pacer) Records() int64 { return p.records.Load() }

// Admit waits until r may be sent. The error is a [*Refusal] or the context's. The caller
// must Settle the permit and then Release it, or else Cancel it.
func (p *Pacer) Admit(ctx context.Context, r *Request) (*admission.Permit, error) {
	r.FirstCause, r.LastCause = "", ""
	for ctx.Err() == nil {
		permit, err := p.wait(ctx, r)
		if err != nil || permit.Await(ctx) {
			return permit, err
		}
		p.Cancel(permit)
	}
	return nil, ctx.Err()
}

// wait returns a permit, which may still be pending.
func (p *Pacer) wait(ctx context.Context, r *Request) (*admission.Permit, error) {
	required := r.Requirements()

	now := p.lock()
	if r.arrived.IsZero() {
		p.join(now, r)
	}
	if p.queue.Len() == 0 && !p.isClosed() {
		if permit, _ := p.admit(now, r, required, false); permit != nil {
			p.unlock()
			return permit, nil
		}
	}
	left := p.lastSend(r, required.Claim.Route).Sub(now)
	w := newWaiter(ctx, r, required, now.Add(left))
	// These calls go deep, and a stack that has grown stays large. So they run on another
	// goroutine, which saves 16 KB for each request that waits.
	var entering sync.WaitGroup
	entering.Go(func() {
		p.dispatch(now) // those whose time has come go first
		p.enter(now, w)
		p.dispatch(now)
	})
	entering.Wait()
	p.unlock()

	deadline := time.NewTimer(time.Until(w.deadline))
	defer deadline.Stop()
	select {
	case <-w.done:
	case <-ctx.Done():
		p.expire(w)
	case <-deadline.C:
		p.expire(w)
	}
	<-w.done
	if w.reconsidered != nil {
		<-w.reconsidered
	}
	return w.permit, w.err
}

// expire ends the wait of w, whose deadline has come or whose client has left.
func (p *Pacer) expire(w *waiter) {
	now := p.lock()
	defer p.unlock()
	p.dispatch(now)
	switch {
	case w.Flow() == nil:
	case w.ctx.Err() != nil:
		p.finish(w, nil, w.ctx.Err())
	case p.isTooLate(now, w):
		p.refuseInQueue(now, w)
	default:
		p.tryAtDeadline(now, w)
	}
	p.dispatch(now)
}

// Observe admits r at once, whatever stands in its way, and logs what Admit would have done.
// It may return nil, if the ledger has no room for r's scope.
func (p *Pacer) Observe(r *Request) *admission.Permit {
	required := r.Requirements()
	now := p.lock()
	defer p.unlock()
	p.events.Count(eventlog.Event{Name: eventlog.Observed})
	permit, blocked := p.admit(now, r, required, false)
	if permit != nil {
		return permit
	}
	e := required.event(eventlog.WouldDelay, blocked.Cause)
	if blocked.Firm {
		e.Wait = blocked.Until.Sub(now)
	}
	if p.admission.Forecast(now, &required.Requirements, func(admission.Obstacle) int { return 0 }).Until.After(r.Deadline) {
		e.Name = eventlog.WouldRefuse
	}
	p.events.Fold(e)
	return p.admission.Force(now, &required.Requirements)
}

// Cancel undoes a permit whose request will not leave. Like Settle and Release, it ignores nil.
func (p *Pacer) Cancel(permit *admission.Permit) {
	if permit == nil {
		return
	}
	now := p.lock()
	defer p.unlock()
	p.admission.Cancel(now, permit)
	p.wakeAfter(now, permit)
}

// Settle records how the permit's attempt ended. If that stops further sends, it returns only
// once it is stored. It reports whether it was a throttle that has put nothing on hold.
func (p *Pacer) Settle(permit *admission.Permit, o admission.Outcome) (unheld bool) {
	if permit == nil {
		return false
	}
	now := p.lock()
	if o.Health == breaker.Success {
		p.noteAnswerTime(permit.Route(), permit.Age(now))
	}
	unheld = p.admission.Settle(now, permit, o)
	p.wakeAfter(now, permit)
	if p.admission.MustStore(now, permit, o) {
		p.unlockAndFlush(now)
	} else {
		p.unlock()
	}
	return unheld
}

// GiveUp counts a settled permit as a failed request, for one whose retry did not come about.
func (p *Pacer) GiveUp(permit *admission.Permit, o admission.Outcome) {
	now := p.lock()
	p.admission.GiveUp(now, permit, o)
	p.wakeAfter(now, permit)
	p.unlockAndFlush(now)
}

// Release frees the permit's slots under its concurrency caps. Only the first call counts.
func (p *Pacer) Release(permit *admission.Permit) {
	if permit == nil || !permit.Capped() {
		return
	}
	now := p.lock()
	defer p.unlock()
	p.admission.Release(now, permit)
	p.wakeAfter(now, permit)
}

// Reconsider asks every waiting request for its requirements again, after a change of
// configuration, and queues them anew in their order. Calls must not overlap.
func (p *Pacer) Reconsider() {
	// A waiter that finishes meanwhile does not return before this is closed, so that its
	// Requirements is never called by two goroutines at once.
	reconsidered := make(chan struct{})
	defer close(reconsidered)
	p.lock()
	waiters := p.waiters()
	for _, w := range waiters {
		w.reconsidered = reconsidered
	}
	p.unlock()

	required := make(map[*waiter]*Requirements, len(waiters))
	for _, w := range waiters {
		required[w] = w.request.Requirements()
	}

	now := p.lock()
	defer p.unlock()
	waiters = p.waiters() // some have left, and others have come
	for _, w := range waiters {
		p.queue.Remove(&w.Waiter)
	}
	for _, w := range waiters {
		w.required = cmp.Or(required[w], w.required)
		p.enter(now, w)
	}
	p.dispatch(now)
}

// waiters lists them all, in their order.
func (p *Pacer) waiters() (all []*waiter) {
	for f := range p.queue.Flows() {
		for w := range f.All {
			all = append(all, w.Value)
		}
	}
	slices.SortFunc(all, func(a, b *waiter) int { return cmp.Compare(a.Order, b.Order) })
	return all
}

// Reset ends the holds and closes the breakers, for an operator who knows that their cause
// is gone.
func (p *Pacer) Reset() {
	now := p.lock()
	p.admission.Reset(now)
	p.queue.WakeAll()
	p.dispatch(now)
	p.unlockAndFlush(now)
}

// Close refuses every request that waits, and all later ones.
func (p *Pacer) Close() {
	now := p.lock()
	defer p.unlock()
	if p.isClosed() {
		return
	}
	close(p.closed)
	for _, w := range p.waiters() {
		p.finish(w, nil, ShuttingDown())
	}
	p.dispatch(now)
}

// BackOff makes r wait for d, unless the context ends or the pacer closes first.
func (p *Pacer) BackOff(ctx context.Context, r *Request, d time.Duration) error {
	var events eventlog.Buffer
	now := p.now()
	r.checkCutoff(&events, now, r.Requirements(), admission.Wait{Until: now.Add(d), Cause: activity.CauseBackoff})
	p.log.Emit(events)
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-p.closed:
		return ShuttingDown()
	}
}

func (p *Pacer) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}
