package paging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/quotagate/quotagate/internal/digest"
)

// MaxEmpty is the most pages in a row that may bring nothing.
const MaxEmpty = 1000

// A Walk goes through one listing, from its first page to its last, for a client
// that keeps its own [Position]. It may be begun again from [Start].
type Walk struct {
	Style
	// ViaSidecar says that the pages come through a gate, so a next URL may have the
	// provider's origin in place of the gate's.
	ViaSidecar bool
	// OftenEmpty says that the listing is one of many, of which some have no records.
	OftenEmpty bool

	first          Request
	seenCursors    map[string]struct{} // the digests of the cursors so far
	fruitlessPages int                 // pages in a row that brought nothing new
	// lookedLast says that the latest page was short or denied that there are more,
	// although the walk went on.
	lookedLast bool
}

// A Position is how far a walk has come. It is stored as JSON.
type Position struct {
	// Cursor leads to the next page: it is the provider's cursor as JSON, a path
	// and query, or a number. It is empty before the first.
	Cursor string `json:"cursor"`
	Pages  int64  `json:"pages"`
	// Size is the most records that a page has had.
	Size int64 `json:"page_size"`
	// ByNumber says that a page was asked for by its number or offset, be it in a
	// next URL or as a cursor. A deletion then moves a record onto a page that has been read.
	ByNumber bool `json:"by_number,omitempty"`
	// RecordsExpected says that the previous page's flag, or an earlier walk, showed
	// records at this position.
	RecordsExpected bool `json:"promised,omitempty"`
	Totals
}

// Totals are the latest, the lowest and the highest total that pages gave, or -1.
type Totals struct {
	Total int64 `json:"total"`
	Min   int64 `json:"min_total"`
	Max   int64 `json:"max_total"`
}

// With adds p's total. A provider that sheds load may give 0, which is not believed
// once it has counted records.
func (t Totals) With(p Page) Totals {
	switch {
	case p.Total < 0, p.Total == 0 && t.Total > 0:
		return t
	case t.Total < 0:
		return Totals{p.Total, p.Total, p.Total}
	}
	return Totals{p.Total, min(t.Min, p.Total), max(t.Max, p.Total)}
}

// Start is the position before the first page.
var Start = Position{Totals: Totals{-1, -1, -1}}

// NewWalk returns the walk that begins with first. Unless that says otherwise, it
// asks for size records a page, in the parameter sizeParam, if there is one.
func NewWalk(style Style, first *http.Request, sizeParam string, size int) (*Walk, error) {
	r, err := NewRequest(first)
	if err == nil && sizeParam != "" && r.canSet(sizeParam) && r.param(sizeParam) == "" {
		err = r.set(sizeParam, gjson.Parse(strconv.Itoa(size)))
	}
	style.FirstPage = min(style.FirstPage, r.number(style.Page, style.FirstPage))
	return &Walk{Style: style, first: r, seenCursors: map[string]struct{}{}}, err
}

// Request returns the request for the page at a position.
func (w *Walk) Request(ctx context.Context, at Position) (*http.Request, error) {
	r, err := w.request(ctx, at)
	return r.Request, err
}

func (w *Walk) request(ctx context.Context, at Position) (r Request, err error) {
	r = Request{w.first.Clone(ctx), w.first.body}
	switch {
	case w.Numbered():
		err = r.set(cmp.Or(w.Page, w.Offset), gjson.Parse(strconv.FormatInt(w.number(at), 10)))
	case at.Cursor == "":
	case w.Cursor != "":
		err = r.set(w.Param, gjson.Parse(at.Cursor))
	default:
		err = r.goTo("//" + r.URL.Host + at.Cursor)
	}
	return r, err
}

// number is the page number or the offset at a position.
func (w *Walk) number(at Position) int64 {
	if n, err := strconv.ParseInt(at.Cursor, 10, 64); err == nil {
		return n
	}
	if w.Offset != "" {
		return w.first.number(w.Offset, w.FirstOffset)
	}
	return w.first.number(w.Page, w.FirstPage)
}

// within reports whether the total says that there is a page at a position.
func (w *Walk) within(at Position) bool {
	switch n := w.number(at); {
	case w.Offset != "":
		return n-w.FirstOffset < at.Total
	case w.TotalPages:
		// Many providers count one page when there are no records at all.
		return n-w.FirstPage < at.Total && at.Total > 1
	default:
		return (n-w.FirstPage)*at.Size < at.Total
	}
}

// PageZero returns the position of page 0, if the walk begins at page 1 and the
// first request does not say so itself.
func (w *Walk) PageZero() (at Position, ok bool) {
	return Position{Cursor: "0", Totals: Start.Totals}, w.Page != "" && w.FirstPage == 1 && w.first.param(w.Page) == ""
}

// Shed reports whether p is empty although the total, a flag or an earlier walk says
// that there are records at its place.
func (w *Walk) Shed(at Position, p Page) bool {
	at.Totals = at.With(p)
	expected := at.RecordsExpected && (at.Pages == 0 || !p.last && !p.saysNoMore())
	return p.isEmptyEnd() && (p.more || expected || w.Numbered() && w.within(at))
}

// How often an empty page is requested before it is taken for the end. A provider that
// sheds one answer in ten sheds five in a row once in 100,000 times.
const (
	unmarkedEndTries = 5
	// markedEndTries is for a page that says explicitly that it is the last, or whose
	// number will be requested again in a second reading.
	markedEndTries = 3
)

// TriesNeeded returns how many answers like p are needed at a position before the walk
// accepts p. It is 1 unless p is empty and might have been shed. have counts the records
// so far.
func (w *Walk) TriesNeeded(at Position, p Page, have int64) int {
	total := at.With(p).Total
	explicit := p.last || p.HasCursor() || p.Total >= 0
	switch {
	case !p.isEmptyEnd(), !w.TotalPages && total > 0 && have >= total:
		return 1
	case w.Shed(at, p):
		return markedEndTries
	case at.Pages > 0 && w.lookedLast && (w.TotalPages || have >= total), at.Pages == 0 && w.OftenEmpty && explicit && total <= 1:
		return 1
	case explicit || w.Numbered() && at.Pages > 0:
		return markedEndTries
	}
	return unmarkedEndTries
}

// ErrStalled says that numbered pages went on without a new record, and that no
// count of records can show whether any is missing.
var ErrStalled = errors.New("a page brought no new record")

// numberInURL matches a URL that names its page by a number or an offset.
var numberInURL = regexp.MustCompile(`(?i)[?&](\$|%24)?(page(_?(no|num|number)|(\[|%5B)(number|offset)(\]|%5D))?|offset|skip|start_?(at|index|position)?)=\d{1,8}(&|$)`)

// Advance returns the position after p, and whether there is a page there. have is
// the distinct records so far, and fresh says that p added to them.
func (w *Walk) Advance(at Position, p Page, have int64, fresh bool) (next Position, more bool, err error) {
	next = Position{Pages: at.Pages + 1, Size: max(at.Size, int64(p.Records)), RecordsExpected: p.more, Totals: at.With(p)}
	place := at.Cursor
	if w.Cursor != "" {
		place = "?" + w.Param[strings.LastIndex(w.Param, ".")+1:] + "=" + gjson.Parse(at.Cursor).String()
	}
	next.ByNumber = at.ByNumber || w.Numbered() || numberInURL.MatchString(place)
	if at.Pages == 0 {
		clear(w.seenCursors)
	}
	w.fruitlessPages++
	if fresh || at.Pages == 0 {
		w.fruitlessPages = 0
	}
	w.lookedLast = p.saysNoMore() || w.Numbered() && int64(p.Records) < next.Size
	switch {
	case w.Numbered():
		next.Cursor = strconv.FormatInt(w.number(at)+1, 10)
		if w.Offset != "" {
			next.Cursor = strconv.FormatInt(w.number(at)+int64(p.Records), 10)
		}
		more, err = w.hasNextNumber(next, p, have, fresh)
		return next, more, err
	case p.Next == "":
		return next, false, nil
	case w.Cursor != "":
		next.Cursor = p.next.Raw
	default:
		next.Cursor, err = w.resolve(at, p.Next)
		if err != nil {
			return next, false, err
		}
	}
	w.seenCursors[digest.Of(at.Cursor)] = struct{}{}
	if _, again := w.seenCursors[digest.Of(next.Cursor)]; again {
		return next, false, errors.New("the provider's next page is one that it has given before")
	}
	if w.fruitlessPages >= MaxEmpty {
		return next, false, fmt.Errorf("%d pages in a row brought no new record", MaxEmpty)
	}
	return next, true, nil
}

// hasNextNumber reports whether a numbered page follows p.
func (w *Walk) hasNextNumber(next Position, p Page, have int64, fresh bool) (bool, error) {
	counted := next.Total >= 0 && !w.TotalPages
	switch {
	case p.last || p.Records == 0:
		return false, nil
	case !fresh && !counted, w.fruitlessPages >= MaxEmpty:
		return false, ErrStalled
	}
	// Pages that overlap or are short go on past where the total puts the end.
	return p.more || next.Total < 0 || w.within(next) || counted && have < next.Total && fresh, nil
}

// resolve returns the path and query of a next URL.
func (w *Walk) resolve(at Position, target string) (string, error) {
	r, err := w.request(context.Background(), at)
	if err != nil {
		return "", err
	}
	err = r.goTo(target)
	if err != nil && w.ViaSidecar {
		// A sidecar may add or strip a path prefix, so the provider's path cannot be used.
		// If it is the same listing's, keep our own path and take only the query.
		to, _ := url.Parse(target)
		if to != nil && len(to.Path) > 1 && (strings.HasSuffix(to.Path, r.URL.Path) || strings.HasSuffix(r.URL.Path, to.Path)) {
			r.URL.RawQuery, err = to.RawQuery, nil
		}
	}
	return r.URL.RequestURI(), err
}
