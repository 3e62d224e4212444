package pull

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/quotagate/quotagate/internal/provider/paging"
	"github.com/quotagate/quotagate/internal/testutil/expect"
)

// ten returns page n of 25 records.
func ten(n int) string { return pays(n*10-9, min(n*10, 25), ",") }

func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.FormValue(name))
	return n
}

func TestEveryStyleIsFollowedAndResumed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec     paging.Spec
		data     string
		provider http.HandlerFunc
		resumed  []string
	}{
		"cursor": {provider: byCursor(25, ""), resumed: []string{"cursor=p2", "cursor=p3"}},
		"cursor in a body": {
			spec: paging.Spec{Records: "r.nodes", Cursor: "r.end", Param: "vars.after"}, data: `{"q":"x"}`,
			provider: func(w http.ResponseWriter, r *http.Request) {
				var body struct{ Vars struct{ After int } }
				_ = json.NewDecoder(r.Body).Decode(&body)
				fmt.Fprintf(w, `{"r":{"nodes":[%s],"end":%s}}`, ten(body.Vars.After+1), []string{"1", "2", "null"}[body.Vars.After])
			},
			resumed: []string{`{"q":"x","vars":{"after":1}}`, `{"q":"x","vars":{"after":2}}`},
		},
		"next": {
			spec: paging.Spec{Next: "next"},
			provider: func(w http.ResponseWriter, r *http.Request) {
				n := number(r, "p")
				fmt.Fprintf(w, `{"data":[%s],"next":%s}`, ten(n+1), []string{`"https://provider.example/v1/more?p=1&a=%2B,b"`, `"?p=2"`, "null"}[n])
			},
			resumed: []string{"p=1&a=%2B,b", "p=2"},
		},
		"link": {
			spec: paging.Spec{Records: ".", Link: true},
			provider: func(w http.ResponseWriter, r *http.Request) {
				n := number(r, "p") + 1
				if n < 3 {
					w.Header().Set("Link", fmt.Sprintf(`</v1/payruns?p=%d>; rel="next"`, n))
				}
				fmt.Fprintf(w, "[%s]", ten(n))
			},
			resumed: []string{"p=1", "p=2"},
		},
		"page, of records": {
			spec: paging.Spec{Records: ".", Page: "page"},
			provider: func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Total-Count", "25")
				fmt.Fprintf(w, "[%s]", ten(number(r, "page")))
			},
			resumed: []string{"page=2", "page=3", "page=1", "page=2", "page=3"},
		},
		"page from 0, of pages": {
			spec: paging.Spec{Page: "page", FirstPage: new(int64), Total: "meta.total_pages"},
			provider: func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintf(w, `{"data":[%s],"meta":{"total_pages":3}}`, ten(number(r, "page")+1))
			},
			resumed: []string{"page=1", "page=2", "page=0", "page=1", "page=2"},
		},
		"offset": {
			spec: paging.Spec{Offset: "skip"},
			provider: func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintf(w, `{"data":[%s],"total":25}`, ten(number(r, "skip")/10+1))
			},
			resumed: []string{"skip=10", "skip=20", "skip=0", "skip=10", "skip=20"},
		},
	} {
		withRig(t, name, c.provider, func(t *testing.T, r *rig) {
			r.Pages = c.spec
			if c.data != "" {
				r.Data = []byte(c.data)
			}
			r.stopAfter(1)
			r.complete(Complete)
			expect.Equal(t, "the sends after resuming", r.sends, c.resumed)
			expect.Equal(t, "the output", r.read(""), lines(1, 25))
		})
	}
}

const bare = `{"data":[]}`

func counted(total int, records string) string {
	return fmt.Sprintf(`{"total":%d,"data":[%s]}`, total, records)
}

func TestEmptyOrShortPageIsNotTheEnd(t *testing.T) {
	t.Parallel()
	const none = `{"data":null,"next_cursor":null}`
	for name, c := range map[string]struct {
		spec   paging.Spec
		bodies []string
		sends  string
	}{
		"cursor":           {paging.Spec{}, []string{pageOf("a"), pageOf("b", pays(1, 3, ",")), pageOf("c", pay(4)), pageOf("d"), pageOf("e", pay(5)), none, none, pageOf("a"), none}, " cursor=a cursor=b cursor=c cursor=d cursor=e cursor=e  cursor=e"},
		"cursor, bare":     {paging.Spec{}, []string{pageOf("a", pays(1, 3, ",")), bare, bare, bare, bare, pageOf("a", pays(1, 3, ",")), pageOf("", pays(4, 5, ","))}, " cursor=a cursor=a cursor=a cursor=a  cursor=a"},
		"cursor, withheld": {paging.Spec{}, []string{`{"total":5,"next_cursor":"a","data":[` + pays(1, 3, ",") + "]}", counted(0, ""), counted(5, pays(4, 5, ","))}, " cursor=a cursor=a"},
		"page":             {paging.Spec{Page: "p"}, []string{counted(5, ""), counted(5, pays(1, 3, ",")), `{"data":[]}`, counted(5, pays(3, 4, ",")), counted(5, ""), counted(5, pay(5))}, "p=1 p=1 p=2 p=2 p=3 p=3"},
		"offset":           {paging.Spec{Offset: "o"}, []string{counted(5, pays(1, 3, ",")), counted(5, ""), counted(5, pay(4)), counted(5, pay(5))}, "o=0 o=3 o=3 o=4"},
		"cut off":          {paging.Spec{}, []string{pageOf("a", pays(1, 3, ",")), pageOf("", pay(4))[:60], "<html>Back soon</html>", pageOf("", pays(4, 5, ","))}, " cursor=a cursor=a cursor=a"},
	} {
		withRig(t, name, script(c.bodies...), func(t *testing.T, r *rig) {
			r.Pages, r.Readings = c.spec, 1
			r.complete(Complete)
			expect.Equal(t, "the sends", strings.Join(r.sends, " "), c.sends)
			expect.Equal(t, "the output", r.read(""), lines(1, 5))
		})
	}
}

func TestEmptyPageIsDoubtedAfterOtherFailures(t *testing.T) {
	t.Parallel()
	healthy := script(`{"total":2,"next_cursor":"a","data":[`+pay(1)+"]}", counted(2, ""), counted(2, pay(2)))
	onRig(t, failingAfter(1, healthy, failingAfter(3, respond(http.StatusServiceUnavailable), healthy)), func(t *testing.T, r *rig) {
		r.complete(Complete)
		expect.Equal(t, "the output", r.read(""), lines(1, 2))
	})
}

func TestRunIsNeverGuessedToBeComplete(t *testing.T) {
	t.Parallel()
	one := `"data":[` + pay(1) + "]"
	for name, c := range map[string]struct {
		spec     paging.Spec
		provider http.HandlerFunc
		want     string
	}{
		"no default field":     {paging.Spec{}, script("{" + one + "}"), "the first page has no next_cursor"},
		"only a parameter":     {paging.Spec{Param: "after"}, script(`{"last":"b",` + one + "}"), "the first page has no next_cursor"},
		"no records":           {paging.Spec{}, script(`{"items":[]}`), "--records"},
		"HTML":                 {paging.Spec{}, script("<!DOCTYPE html><p>Sign in"), "it is HTML, not JSON: check the URL and the credential"},
		"a misspelt cursor":    {paging.Spec{Cursor: "next_cusor"}, script(pageOf("b", pay(1))), "the field next_cursor says"},
		"a total of one page":  {paging.Spec{}, script(`{"total":1,"paging":{"next":"/b"},` + one + "}"), "the field paging.next says"},
		"has more":             {paging.Spec{}, script(pageOf("b", pay(2)), `{"has_more":true,`+one+"}"), "the field has_more says"},
		"has more, by number":  {paging.Spec{Page: "p"}, script(`{"has_more":true,"total":1,` + one + "}"), "the field has_more says"},
		"none, but more pages": {paging.Spec{Cursor: "none"}, script(`{"meta":{"pageCount":3},` + one + "}"), "the field meta.pageCount says that there is more"},
		"none, but a count":    {paging.Spec{Cursor: "none"}, script(`{"paging":{"count":25},` + one + "}"), "the field paging.count says that there is more"},
		"a total of its own":   {paging.Spec{Page: "p"}, script(`{"total":1,"total_pages":3,` + one + "}"), "the field total_pages says that there is more"},
		"misspelt records":     {paging.Spec{Records: "dat"}, script(pageOf("b", pay(1))), "no dat, but has an array in the field data"},
		"records elsewhere":    {paging.Spec{}, script(`{"result":{"items":[{}]}}`), "but has one in the field result.items"},
		"a page as an offset":  {paging.Spec{Offset: "page"}, nil, "give --page"},
		"too few next URLs": {paging.Spec{Next: "next", Total: "pages"}, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, []string{`{"pages":5,"next":"?page=1",` + one + "}", bare}[number(r, "page")])
		}, "counts 5 pages, but its cursor ended after 2"},
		"no Link":              {paging.Spec{Link: true}, script(`{"paging":{"after":"b"},` + one + "}"), "the field paging.after may lead to another: correct --link"},
		"fewer than the total": {paging.Spec{}, script(`{"total":2,"next_cursor":null,` + one + "}"), "total is 2 records, but the run has 1"},
		"more than the total":  {paging.Spec{}, lettered(pageOf("b", pay(2)), counted(1, pay(1))), "total is 1 records, but the run has 2"},
		"a short page":         {paging.Spec{Page: "p"}, numbered(counted(4, pays(1, 2, ",")), counted(4, pay(4)), counted(4, "")), "total is 4 records, but the run has 3"},
		"a tied sort":          {paging.Spec{Page: "p"}, numbered(counted(4, pays(1, 2, ",")), counted(4, pay(2)+","+pay(4)), bare), "total is 4 records, but the run has 3"},
		"tied, and edited":     {paging.Spec{Page: "p"}, numbered(counted(4, pays(1, 2, ",")), counted(4, raised(2)+","+pay(4)), bare), "total is 4 records, but the run has 3"},
		"tied, with no total":  {paging.Spec{Page: "p"}, numbered(pageOf("", pays(1, 2, ",")), pageOf("", pay(2), pay(4)), bare), "1 record came on two pages"},
		"an ignored number":    {paging.Spec{Page: "p"}, script(counted(4, pays(1, 2, ","))), "total is 4 records, but the run has 2"},
		"ignored, of pages":    {paging.Spec{Page: "p", Total: "pages"}, script(`{"pages":3,` + one + "}"), "brought no new record"},
		"ignored, no total":    {paging.Spec{Page: "p"}, script("{" + one + "}"), "brought no new record"},
		"too few pages":        {paging.Spec{Total: "pages"}, script(`{"pages":3,"next_cursor":null,` + one + "}"), "counts 3 pages, but its cursor ended after 1"},
		"a misspelt total":     {paging.Spec{Total: "totl"}, script(pageOf("", pay(1))), "no total was found"},
		"a loop":               {paging.Spec{}, script(pageOf("a", pay(1)), pageOf("b", pay(2)), pageOf("a", pay(3))), "has given before"},
		"another origin":       {paging.Spec{Next: "next"}, script(`{"next":"https://other.example/v1/payruns?p=2",` + one + "}"), "another origin"},
	} {
		withRig(t, name, c.provider, func(_ *testing.T, r *rig) {
			r.Pages = c.spec
			r.fail(Refused, c.want)
		})
	}
}

func TestOnePageIsCompleteWhenSomethingSaysSo(t *testing.T) {
	t.Parallel()
	withRig(t, "the total", script(counted(1, pay(1))), func(_ *testing.T, r *rig) { r.complete(Complete) })
	withRig(t, "no records", script(pageOf("")), func(t *testing.T, r *rig) {
		r.complete(Complete)
		expect.Equal(t, "the output", r.read(""), "")
	})
	withRig(t, "the user", script(`{"data":[`+pay(1)+`]}`), func(_ *testing.T, r *rig) {
		r.fail(Refused, "give --cursor next_cursor")
		r.Pages.Cursor = "next_cursor"
		r.complete(Complete)
	})
}

func TestWrongTotalCostsOnlyTheLastPage(t *testing.T) {
	t.Parallel()
	onRig(t, byCursor(25, `,"total":10`), func(t *testing.T, r *rig) {
		r.fail(Refused, "--total off")
		r.Pages.Total = "off"
		r.complete(Complete)
		expect.Equal(t, "the sends", r.sends, []string{"cursor=p3"})
	})
}

func TestProfileGivesPaginationAndPageSize(t *testing.T) {
	t.Parallel()
	onRig(t, script(`{"items":[`+pay(1)+`],"more":"b"}`, `{"items":[`+pay(2)+`]}`), func(t *testing.T, r *rig) {
		r.Profile = r.write("acme.json", `{"name":"acme","pagination":[{"records":"items","cursor":"more","param":"from","size_param":"per","max_size":500}]}`)
		r.Pages.Param = "after"
		r.complete(Complete)
		expect.Equal(t, "the sends", r.sends, []string{"per=500", "per=500&after=b"})

		r.URL, r.Restart = r.URL+"?per=5", true
		r.complete(Complete)
		expect.Equal(t, "the sends with a size in the URL", r.sends, []string{"per=5"})
	})
}

func TestProfileDoesNotEndAnotherListing(t *testing.T) {
	t.Parallel()
	const issues = `"issues":{"nodes":[],"pageInfo":{"hasNextPage":false,"endCursor":null}}`
	users := func(n int, pageInfo string) string {
		return `{"data":{` + issues + `,"users":{"nodes":[` + pay(n) + `],"pageInfo":` + pageInfo + `}}}`
	}
	backwards := func(n int, cursor string) string {
		return `{"data":{"issues":{"nodes":[` + pay(n) + `],"pageInfo":{"hasNextPage":false,"startCursor":` + cursor + `}}}}`
	}
	twoOfUsers := []string{users(1, `{"hasNextPage":true,"endCursor":"b"}`), users(2, `{"endCursor":null}`)}
	for name, c := range map[string]struct {
		spec  paging.Spec
		pages []string
	}{
		"another connection": {paging.Spec{Records: "data.users.nodes", Cursor: "data.users.pageInfo.endCursor"}, twoOfUsers},
		"another direction":  {paging.Spec{Cursor: "data.issues.pageInfo.startCursor"}, []string{backwards(1, `"b"`), backwards(2, "null")}},
	} {
		withRig(t, name, script(c.pages...), func(t *testing.T, r *rig) {
			r.Profile, r.URL, r.Pages = "linear", "https://api.linear.app/graphql", c.spec
			r.complete(Complete)
			expect.Equal(t, "the output", r.read(""), lines(1, 2))
		})
	}
	withRig(t, "another connection, and no cursor", script(twoOfUsers...), func(_ *testing.T, r *rig) {
		r.Profile, r.URL, r.Pages.Records = "linear", "https://api.linear.app/graphql", "data.users.nodes"
		r.fail(Refused, "data.users.pageInfo.hasNextPage says that there is one")
	})
	withRig(t, "only the other connection has a flag", script(users(1, `{"endCursor":"b"}`)), func(_ *testing.T, r *rig) {
		r.Profile, r.URL, r.Pages.Records = "linear", "https://api.linear.app/graphql", "data.users.nodes"
		r.fail(Refused, "nothing says that it is the only one")
	})
}

func TestNamedPathThatTheOnlyPageLacks(t *testing.T) {
	t.Parallel()
	body := `{"meta":{"after":"b","goOn":"/b"},"data":[` + pay(1) + "]"
	for want, spec := range map[string]paging.Spec{
		"no meta.aftr, but has after in its place: correct --cursor": {Cursor: "meta.aftr"},
		"no meta.atfer, but has after":                               {Cursor: "meta.atfer"},
		"no meta.go_on, but has goOn in its place: correct --next":   {Next: "meta.go_on"},
		"no Meta, but has meta":                                      {Cursor: "Meta"},
	} {
		withRig(t, want, script(body+"}"), func(_ *testing.T, r *rig) {
			r.Pages = spec
			r.fail(Refused, want)
		})
	}
	for _, path := range []string{"meta.before", "meta.af", "paging.after"} {
		withRig(t, path, script(body+"}"), func(_ *testing.T, r *rig) {
			r.Pages.Cursor = path
			r.fail(Refused, "the field meta.after may lead to another")
		})
		withRig(t, path+", and nothing else leads on", script(`{"meta":{"size":5,"previous":"a"},"data":[`+pay(1)+"]}"), func(t *testing.T, r *rig) {
			r.Pages.Cursor = path
			r.complete(Complete)
			expect.Phrases(t, r.log.String(), "warning: the first page has no "+path)
		})
	}
	withRig(t, "a GraphQL query selects no pageInfo", script(`{"data":{"issues":{"nodes":[`+pay(1)+"]}}}"), func(_ *testing.T, r *rig) {
		r.Profile, r.URL = "linear", "https://api.linear.app/graphql"
		r.fail(Refused, "neither data.issues.pageInfo.endCursor nor data.issues.pageInfo.hasNextPage")
	})
	withRig(t, "a total confirms it", script(body+`,"total":1}`), func(t *testing.T, r *rig) {
		r.Pages.Cursor = "meta.aftr"
		r.complete(Complete)
		expect.Equal(t, "a warning", strings.Contains(r.log.String(), "warning"), false)
	})
}

func TestWithheldPageSuggestsNumberingFromZero(t *testing.T) {
	t.Parallel()
	fromZero := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, counted(25, ten(number(r, "p")+1))) }
	onRig(t, fromZero, func(t *testing.T, r *rig) {
		r.Pages.Page = "p"
		r.fail(Stopped, "--first-page 0, with --restart")
		r.Pages.FirstPage, r.Restart = new(int64), true
		r.complete(Complete)
		expect.Equal(t, "the output", r.read(""), lines(1, 25))
	})
	for name, c := range map[string]struct {
		spec     paging.Spec
		provider http.HandlerFunc
	}{
		"from 0":    {paging.Spec{Page: "p", FirstPage: new(int64)}, script(counted(5, ""))},
		"by offset": {paging.Spec{Offset: "o"}, script(counted(5, ""))},
		"down":      {paging.Spec{Page: "p"}, respond(http.StatusServiceUnavailable)},
	} {
		withRig(t, name, c.provider, func(t *testing.T, r *rig) {
			r.Pages = c.spec
			r.fail(Stopped)
			expect.Equal(t, "the hint", strings.Contains(r.log.String(), "--first-page"), false)
		})
	}
}
