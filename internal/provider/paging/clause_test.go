package paging

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/quotagate/quotagate/internal/testutil/expect"
)

var byClause = Style{Records: "QueryResponse.*", Offset: "query STARTPOSITION", FirstOffset: 1}

func TestStatementGetsItsPositionAndSize(t *testing.T) {
	for _, c := range []struct{ given, cursor, want string }{
		{"select * from Bill", "", "select * from Bill STARTPOSITION 1 MAXRESULTS 1000"},
		{"select * from Bill ", "1001", "select * from Bill STARTPOSITION 1001 MAXRESULTS 1000"},
		{"select * from Bill maxresults 20", "21", "select * from Bill STARTPOSITION 21 maxresults 20"},
		{"select * from Bill startPosition 7 maxResults 20", "", "select * from Bill STARTPOSITION 7 maxResults 20"},
		{"select * from Bill startPosition 7 maxResults 20", "27", "select * from Bill STARTPOSITION 27 maxResults 20"},
		{"select * from Bill startposition 7", "", "select * from Bill STARTPOSITION 7 MAXRESULTS 1000"},
		{`select * from Bill where Memo = 'a "&" startposition 9'`, "", `select * from Bill where Memo = 'a "&" startposition 9' STARTPOSITION 1 MAXRESULTS 1000`},
	} {
		first := httptest.NewRequest(http.MethodGet, "/query?minorversion=75&query="+url.QueryEscape(c.given), nil)
		walk, err := NewWalk(byClause, first, "query MAXRESULTS", 1000)
		expect.NoError(t, err)
		r, err := walk.Request(t.Context(), Position{Cursor: c.cursor})
		expect.NoError(t, err)
		expect.Equal(t, "the query", r.URL.RawQuery, "minorversion=75&query="+url.QueryEscape(c.want))
	}
}

func TestRequestWithNoStatementCannotBePaged(t *testing.T) {
	walk, err := NewWalk(byClause, httptest.NewRequest(http.MethodPost, "/query", nil), "query MAXRESULTS", 1000)
	expect.NoError(t, err)
	if _, err := walk.Request(t.Context(), Start); err == nil {
		t.Error("a page was requested with no position")
	}
}

func TestAnyKeyStandsForAnObjectsOnlyArray(t *testing.T) {
	const notPage = -1
	for body, want := range map[string]int{
		`{"QueryResponse":{"startPosition":1,"Bill":[{},{}]}}`: 2,
		`{"QueryResponse":{}}`:                                 0,
		`{"QueryResponse":{"maxResults":0}}`:                   0,
		`{"QueryResponse":{"totalCount":5}}`:                   notPage,
		`{"QueryResponse":{"Bill":[{}],"Vendor":[{}]}}`:        notPage,
		`{}`: notPage,
	} {
		p, err := byClause.Read(nil, []byte(body))
		if err != nil {
			p.Records = notPage
		}
		expect.Equal(t, body, p.Records, want)
	}
}

func TestEmptyObjectIsAPageOnlyInAnswerToAStatement(t *testing.T) {
	for style, want := range map[Style]error{
		{Records: "result.items", Offset: "query STARTPOSITION"}: nil,
		{Records: "result.items", Offset: "offset"}:              ErrNotPage,
		{Records: "result.*", Page: "page"}:                      ErrNotPage,
	} {
		if _, err := style.Read(nil, []byte(`{"result":{},"success":false}`)); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", style, err, want)
		}
	}
}

func TestFlagThatRepeatsAProfilesOffsetKeepsItsStart(t *testing.T) {
	base := Spec{Offset: "query STARTPOSITION", FirstOffset: 1}
	for offset, want := range map[string]int64{"": 1, base.Offset: 1, "skip": 0} {
		expect.Equal(t, "--offset "+offset, Spec{Offset: offset}.Over(base).FirstOffset, want)
	}
}
