package simulation

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quotagate/quotagate"
	fake "github.com/quotagate/quotagate/internal/fakeprovider"
)

const defaultSeeds, defaultRequests = 64, 3000

var (
	seedCount = flag.Int("seeds", 0, fmt.Sprintf("how many seeds to run (default %d)", defaultSeeds))
	onlySeed  = flag.Int("seed", -1, "run only this seed")
	onlyClass = flag.String("class", "", "run only the seeds of the class whose name ends with this, such as consumer or limit")
	requests  = flag.Int("requests", defaultRequests, "about the most requests in a seed, at least 1000; a limit spent in full is at most a twentieth of it")
)

// bounds are what each class must reach over the default seeds. They are just short of what
// it does reach, which docs/internals/benchmark.md gives for more seeds.
var bounds = []struct {
	class     class
	medianUse float64
	// medianThrottled leaves out the first volley. At 0, no seed may have any throttle.
	medianThrottled float64
	// failing is the share of seeds in which a client may get an error. With no headers, a
	// request can draw ten throttles in a row, and a long run of 503s passes for an outage.
	failing float64
}{
	{reported, 0.99, 0, 0},
	{contended, 0.90, 0.01, 0}, // the other consumer can take the last place while a request is on its way
	{hidden, 0.75, 0.02, 0.25}, // only a throttle can show the hidden limit
	{unreported, 0.95, 0.05, 0.25},
	{points, 0.90, 0.01, 0},
}

func TestSeedsMeetTheBoundsOfTheirClass(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes too long for -short")
	}
	byClass, byModel := map[class]sample{}, map[string]sample{}
	for _, seed := range chosenSeeds(t) {
		w, c := draw(seed, *requests), classOf(seed)
		r := w.run(t)
		if testing.Verbose() || *onlySeed >= 0 {
			fmt.Printf("seed %d (%s): %v => %v\n", seed, c, w, r)
		}
		// A seed with a hidden limit is listed under that limit's model.
		limits := w.provider.Limits
		m := modelOf(limits[max(slices.IndexFunc(limits, func(l fake.Limit) bool { return l.Hidden }), 0)])
		byClass[c], byModel[m] = append(byClass[c], outcome{seed, r}), append(byModel[m], outcome{seed, r})
	}

	printHeading("class")
	for _, b := range bounds {
		byClass[b.class].printRow(string(b.class))
	}
	printHeading("model")
	for _, m := range allModels {
		byModel[m.name].printRow(m.name)
	}
	fmt.Println()

	if *seedCount > 0 || *onlySeed >= 0 {
		return // a report, of worlds that the bounds are not for
	}
	for _, b := range bounds {
		s := byClass[b.class]
		if len(s) == 0 {
			continue
		}
		if got := s.quantile(use, 0.5); got < b.medianUse {
			t.Errorf("%s: median use is %.2f%%, want at least %.0f%%", b.class, 100*got, 100*b.medianUse)
		}
		if seeds := s.seedsWith(throttled); b.medianThrottled == 0 && len(seeds) > 0 {
			t.Errorf("%s: want no throttle, but %s had some", b.class, listSeeds(seeds))
		} else if got := s.quantile(laterThrottled, 0.5); got > b.medianThrottled {
			t.Errorf("%s: median throttles after the first volley are %.2f%%, want at most %.0f%%", b.class, 100*got, 100*b.medianThrottled)
		}
		if seeds := s.seedsWith(clientErrors); float64(len(seeds)) > b.failing*float64(len(s)) {
			t.Errorf("%s: clients got errors in %s", b.class, listSeeds(seeds))
		}
	}
}

func chosenSeeds(t *testing.T) (seeds []int) {
	t.Helper()
	if *requests < 1000 {
		t.Fatal("-requests must be at least 1000")
	}
	if *onlySeed >= 0 {
		return []int{*onlySeed}
	}
	for seed := range cmp.Or(*seedCount, defaultSeeds) {
		if strings.HasSuffix(" "+string(classOf(seed)), " "+*onlyClass) || *onlyClass == "" {
			seeds = append(seeds, seed)
		}
	}
	if len(seeds) == 0 {
		t.Fatal("-seeds and -class select no seed")
	}
	return seeds
}

type outcome struct {
	seed int
	result
}

type sample []outcome

func use(r result) float64            { return r.use }
func throttled(r result) float64      { return r.throttled }
func laterThrottled(r result) float64 { return r.laterThrottled }
func clientErrors(r result) float64   { return float64(r.errors) }

// quantile uses the nearest rank.
func (s sample) quantile(of func(result) float64, q float64) float64 {
	var values []float64
	for _, o := range s {
		values = append(values, of(o.result))
	}
	slices.Sort(values)
	return values[int(math.Ceil(q*float64(len(values))))-1]
}

func (s sample) seedsWith(some func(result) float64) (seeds []int) {
	for _, o := range s {
		if some(o.result) > 0 {
			seeds = append(seeds, o.seed)
		}
	}
	return seeds
}

func listSeeds(seeds []int) string {
	return fmt.Sprintf("seeds %v (%d in all)", seeds[:min(len(seeds), 12)], len(seeds))
}

func printHeading(by string) {
	fmt.Printf("\n| %s | seeds | use, median | use, worst tenth | throttles, median | throttles, worst tenth "+
		"| after the first burst, median | seeds with a throttle | seeds with an error |\n|---|%s\n", by, strings.Repeat("--:|", 8))
}

// printRow gives the worst tenth by its edge: the 10th percentile of use, and the 90th of throttles.
func (s sample) printRow(name string) {
	if len(s) == 0 {
		return
	}
	fmt.Printf("| %s | %d | %.1f%% | %.1f%% | %.2f%% | %.2f%% | %.2f%% | %d | %d |\n", name, len(s),
		100*s.quantile(use, 0.5), 100*s.quantile(use, 0.1), 100*s.quantile(throttled, 0.5), 100*s.quantile(throttled, 0.9),
		100*s.quantile(laterThrottled, 0.5), len(s.seedsWith(throttled)), len(s.seedsWith(clientErrors)))
}

func TestControlWithNoGateDrawsManyThrottles(t *testing.T) {
	w := plain(fake.Limit{N: 100, Window: 5 * time.Second})
	w.direct = true
	r := w.run(t)
	t.Log(r)
	if r.use != 1 || r.laterThrottled < 0.5 || r.errors == 0 {
		t.Error("want the whole quota used, most requests throttled, and errors at the client")
	}
}

func TestControlToldHalfTheLimitUsesHalf(t *testing.T) {
	w := plain(fake.Limit{N: 100, Window: 5 * time.Second})
	w.options = []quotagate.Option{quotagate.WithLimit(50, 5*time.Second)}
	r := w.run(t)
	t.Log(r)
	if r.use < 0.45 || r.use > 0.51 {
		t.Error("want a use of about 50%")
	}
}

// With no gate and no punishment, the workers must come close to the ideal client and not pass
// it. Otherwise a seed's use would measure the workers, or a mistake in the ideal.
func TestControlWorkersAloneReachTheIdeal(t *testing.T) {
	var s sample
	for seed := range cmp.Or(*seedCount, len(classCycle)) {
		w := draw(seed, 1000)
		w.direct = true
		for i := range w.provider.Limits {
			w.provider.Limits[i].Penalty, w.provider.Limits[i].CountsRefusals = 0, false
		}
		r := w.run(t)
		if s = append(s, outcome{seed, r}); r.use < 0.9 || r.use > 1.03 {
			t.Errorf("seed %d: %v => %v", seed, w, r)
		}
	}
	t.Logf("use is %.1f%% to %.1f%%, with a median of %.1f%%", 100*s.quantile(use, 0.001), 100*s.quantile(use, 1), 100*s.quantile(use, 0.5))
}
