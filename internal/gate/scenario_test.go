package gate_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/quotagate/quotagate/internal/fakeprovider"
	"github.com/quotagate/quotagate/internal/testutil/gatetest"
)

var scenarioSeeds = flag.Uint64("scenario-seeds", 3, "how many seeds to run each scenario with")

// told is the options that a scenario gives the gate.
func told(s fakeprovider.Scenario) []gatetest.Option {
	if s.Told.N == 0 {
		return []gatetest.Option{noHeadroom}
	}
	return []gatetest.Option{noHeadroom, limit(s.Told.N, s.Told.Window)}
}

// The pacing benchmark's scenarios, on virtual time.
func TestScenariosUseTheQuotaWithoutThrottles(t *testing.T) {
	for _, s := range fakeprovider.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			var uses []float64
			for seed := range seeds(*scenarioSeeds, 1) {
				runCase(t, fmt.Sprint("seed=", seed), func(t *testing.T) {
					s.Config.Seed = seed
					provider := fakeprovider.New(s.Config)
					g := gatetest.Over(provider, told(s)...)
					got := s.Run(t.Context(), provider, &http.Client{Transport: g}, "http://provider.example", 30*time.Second)
					t.Logf("use %.1f%%, throttled %.1f%%", 100*got.Use, 100*got.Throttled)
					uses = append(uses, 100*got.Use)
					if err := s.Check(got); err != nil {
						t.Error(err)
					}
				})
			}
			if slices.Sort(uses); len(uses) > 0 {
				t.Logf("use: median %.0f%%, worst tenth %.0f%%, minimum %.0f%%", uses[len(uses)/2], uses[len(uses)/10], uses[0])
			}
		})
	}
}
