package repeat

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/quotagate/quotagate/internal/testutil/expect"
)

// Replicas of different releases share Redis during an upgrade. Never regenerate the fixture.
func TestAnswerThatAnEarlierReleaseKeptOpens(t *testing.T) {
	began := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	want := &record{
		Read: true, Harmless: true, InDoubt: true, DoNotRepeat: true, Began: began, Ended: began.Add(time.Second), Status: http.StatusCreated,
		Answer: &answer{Header: http.Header{"Location": {"/payments/1"}}, Trailer: http.Header{"Digest": {"d"}}, Body: []byte(`{"id":1}`)},
	}
	sealed, err := os.ReadFile("testdata/answer-1")
	expect.NoError(t, err)
	expect.Equal(t, "the record", unseal(sealed, &identity{secret: "request"}, []string{"secret"}), want)
}
