package limitstate

import (
	"testing"
	"time"
)

// This is the end of a run against Flask-Limiter, at 100 in 5 s and 30 a second. No one model
// explains all of it. Its last seconds alone fit a full bucket that regains 3 a second.
func TestFitIsNoSlowerThanWhatWasAcceptedBetweenRefusals(t *testing.T) {
	at := func(ms time.Duration) instant { return instantOf(epoch).add(ms * time.Millisecond) }
	accepted := func(from, to time.Duration, n int) event { return event{From: at(from), To: at(to), Accepted: n} }
	refused := func(ms time.Duration) event { return event{From: at(ms), To: at(ms), Refused: 1} }
	h := history{
		accepted(3670, 4650, 29), accepted(5670, 5750, 29), accepted(6680, 7070, 29), accepted(8355, 8360, 13), refused(8380),
		accepted(9390, 9950, 29), refused(9970),
		accepted(11010, 11400, 29), refused(11410),
		accepted(12420, 12920, 29), accepted(13370, 13560, 13), accepted(14400, 14730, 24), refused(14760),
		accepted(14780, 14780, 1), refused(14790), refused(14810), refused(14820),
		accepted(15800, 15815, 4), refused(15820), refused(15840),
		accepted(16820, 16820, 1),
	}
	found, ok := fitHistory(h, 10*time.Millisecond, 0)
	if perSecond := 1 / found.interval().Seconds(); ok && perSecond < 10 {
		t.Errorf("the fit is %+v, or %.1f a second; the provider had been accepting 20", found.Shape, perSecond)
	}
}
