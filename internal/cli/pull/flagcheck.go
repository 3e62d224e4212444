package pull

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/quotagate/quotagate/internal/field"
	"github.com/quotagate/quotagate/internal/provider/paging"
	"github.com/quotagate/quotagate/internal/telemetry/status"
)

// verifiedFlags records which flags the provider's answers have shown to be right. Each is
// checked until then, since a wrong one would end a listing too soon or merge records.
type verifiedFlags struct {
	records, key, cursor, firstPage bool
	// cursorWarned says that the user has been warned that the cursor is unverified.
	cursorWarned bool
	// notFound counts the parents that the provider did not know.
	notFound int
}

// namesTotal reports whether the user has named a total.
func (p *plan) namesTotal() bool { return p.Pages.Total != "" && p.style.Total != "" }

var errNoTotal = refusef("no total was found: name its header or path with --total, or give --total off")

// checkFlags finds flags that do not fit a page, before the quota is spent.
func (e *extraction) checkFlags(r *reading, p page) error {
	e.verified.cursor = e.verified.cursor || p.HasCursor() || p.Next != ""
	e.verified.records = e.verified.records || p.Records > 0 || r.distinct() > 0
	if other := p.OtherArray(); other != "" && !e.verified.records {
		return refusef("it has no %s, but has an array in %s: correct --records", e.style.Records, status.Printable(other))
	}
	if p.Records == 0 {
		return nil
	}
	if r.distinct() == 0 && max(p.Total, r.Total) < 0 && e.namesTotal() {
		return errNoTotal
	}
	return e.checkKey(p.each)
}

// checkResumedKey checks --key, which may have changed, against the records so far.
func (e *extraction) checkResumedKey() error {
	files := slices.DeleteFunc(e.files(), func(s spools) bool { return s.output.lines == 0 })
	if len(files) == 0 {
		return nil
	}
	return e.checkKey(files[0].eachRecord)
}

func (e *extraction) checkKey(each func(visit func(record []byte) error) error) error {
	if e.verified.key || len(e.Key) == 0 {
		return nil
	}
	absent := slices.Clone(e.Key)
	err := each(func(record []byte) error {
		absent = slices.DeleteFunc(absent, func(path string) bool { return field.Get(record, path).Exists() })
		return nil
	})
	if err == nil && len(absent) > 0 {
		return refusef("no record has the field %s: correct --key", absent[0])
	}
	e.verified.key = err == nil
	return err
}

// checkPageZero probes page 0 after a listing's first page. If the provider numbers pages
// from 0 and gives no total, nothing else would show that a page was skipped.
func (e *extraction) checkPageZero(ctx context.Context, l *listing) (err error) {
	r := l.current
	at, possible := l.walk.PageZero()
	if !possible || !e.guessedFirstPage || e.verified.firstPage || r.counted() {
		return nil
	}
	var zero page
	e.unlocked(func() { zero, err = e.source.probe(ctx, l.target, at) })
	defer zero.discard()
	shared := false
	err = errors.Join(err, zero.each(func(record []byte) error {
		found, err := r.has(l.parent.tag(record))
		shared = shared || found
		return err
	}))
	if err == nil && zero.Records > 0 && !shared {
		return refusef("page 0 has other records, so the provider may number pages from 0: say which it is, with --first-page 0 or --first-page 1")
	}
	e.verified.firstPage = e.verified.firstPage || r.distinct() > 0
	return err
}

// checkEnd refuses a last page unless all that is known says that it is the last.
func (e *extraction) checkEnd(r *reading, last paging.Page) error {
	const name = "say where the next page is, with --cursor and --param, --next, --link, --page or --offset"
	unproven := r.Pages == 1 && !e.verified.cursor && !e.style.Numbered()
	confirmed := last.SaysLast() || r.Total >= 0 && r.checkCount(r.maxCount()) == nil
	hint := last.MoreHint(unproven)
	if r.Pages == 1 && e.style.Total == paging.UsualTotal && !last.SaysLast() && last.LargerCount() != "" {
		return refusef("page 1 leads to no other, but %s says that there is more: "+name+
			", and name the count with --total; if it does not count this listing, give --total off", status.Printable(last.LargerCount()))
	}
	switch {
	case hint != "":
		return refusef("page %d leads to no other, but %s says that there is one: "+name, r.Pages, hint)
	case e.namesTotal() && r.Total < 0 && r.distinct() > 0:
		return errNoTotal
	case !unproven || confirmed || e.style.Unpaged():
		return nil
	case e.guessedCursor && (e.ForEach == "" || last.Records > 0):
		return refusef("the first page has no %s, so nothing says that it is the only one: "+name+
			"; if the provider leaves that field out of a last page, give --cursor %[1]s; if it has no pages, give --cursor none", e.style.Cursor)
	}
	return e.checkAbsentCursor(last)
}

// checkAbsentCursor checks a listing's only page, which lacks the configured cursor or
// link. Some providers leave that out of a last page, so it is an error only if the page
// has another field that looks like one, or also lacks the flag that marks a last page.
func (e *extraction) checkAbsentCursor(only paging.Page) error {
	flag, path := "--cursor", e.style.Cursor
	if e.style.Link {
		flag, path = "--link", "Link header to a next page"
	} else if path == "" {
		flag, path = "--next", e.style.Next
	}
	if key := closestName(only.SiblingKeys(path)); key != "" {
		return refusef("the first page has no %s, but has %s in its place: correct %s", path, status.Printable(key), flag)
	}
	if likely := only.LikelyCursor(); likely != "" {
		return refusef("the first page has no %s, but %s may lead to another: correct %s, or if the listing has no pages, give --cursor none", path, status.Printable(likely), flag)
	}
	if e.style.Link || only.Records == 0 {
		return nil
	}
	if end := cmp.Or(e.style.Last, e.style.More); end != "" {
		return refusef("the first page has neither %s nor %s, so nothing says that it is the only one: "+
			"make the request ask for them, or correct their paths; if the listing has no pages, give --cursor none", path, end)
	}
	if !e.verified.cursorWarned {
		e.verified.cursorWarned = true
		e.afterUnlock(func() {
			e.progress.warn("the first page has no %s, and no total confirms that it is the only one: check %s", path, flag)
		})
	}
	return nil
}
