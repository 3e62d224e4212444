package paging

import (
	"fmt"
	"testing"

	"github.com/quotagate/quotagate/internal/testutil/expect"
)

func TestOverKeepsTheFlagUnlessAnotherCursorOrLinkIsNamed(t *testing.T) {
	base := Spec{Cursor: "next", Param: "after", More: "truncated"}
	for given, want := range map[Spec]string{
		{}:                 "truncated",
		{Param: "from"}:    "truncated",
		{Cursor: "next"}:   "truncated",
		{Cursor: "none"}:   "truncated",
		{Page: "page"}:     "truncated",
		{Offset: "skip"}:   "truncated",
		{Cursor: "before"}: "",
		{Next: "previous"}: "",
		{Link: true}:       "",
	} {
		expect.Equal(t, fmt.Sprintf("the flag for %+v", given), given.Over(base).More, want)
	}
}
