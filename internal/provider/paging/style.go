// Package paging implements pagination by cursor, next URL, page number and offset. A
// [Style] reads a [Page] from a response. A [Walk] steps through a whole listing, for
// pull. A [History] judges single pages of a client's own requests, for the pages layer.
// Only the cursor, or the provider's own total or flag, ends the data: a short page does
// not, and an empty one only once it is confirmed. The package sends nothing.
package paging

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/quotagate/quotagate/internal/field"
)

// A Style says how a provider's pages go on: by exactly one of Cursor, Next,
// Link, Page and Offset. A path is keys joined by dots; a backslash escapes one.
type Style struct {
	// Records is the path of the array of records, or "." for the body itself. A last key of
	// [anyKey] stands for an object's only array.
	Records string
	// Cursor is the path of the next cursor, which is sent back as Param. It may lead
	// through the last element of an array, as in data[-1].id.
	Cursor, Param string
	// Next is the path of the next page's URL.
	Next string
	// Link says that the next page's URL is in the Link header.
	Link bool
	// Page is the parameter that numbers pages, from FirstPage.
	Page      string
	FirstPage int64
	// Offset is the parameter that counts the records to skip, from FirstOffset.
	Offset      string
	FirstOffset int64
	// Total is the header or path that counts all records, or, with
	// TotalPages, all pages.
	Total      string
	TotalPages bool
	// Last is the header or path of a flag that is true on the last page, and More
	// of one that is false there. Either overrules a cursor or a next URL.
	Last, More string
	// Objects lets an object at Records stand for an array of that one record.
	Objects bool
}

// Numbered reports whether the client says which page it wants, by a number.
func (s *Style) Numbered() bool { return s.Page != "" || s.Offset != "" }

// noCursor is the Cursor of a listing that has no pages.
const noCursor = "none"

// Unpaged reports whether one answer is said to hold all records.
func (s *Style) Unpaged() bool { return s.Cursor == noCursor }

// UsualTotal is the Total that stands for the first of usualTotals that a page has.
const UsualTotal = "auto"

// usualTotals leaves out "count", which is as often that of one page.
var usualTotals = []string{"X-Total-Count", "total_count", "total", "meta.total_count", "meta.total"}

// A Page is what one answer holds, and what it says of the rest.
type Page struct {
	Records int
	// Next is the cursor or the URL of the next page. It is empty on the last.
	Next string
	// Total is the provider's count, or -1.
	Total int64

	// last and more are what the style's flag says. Both are false if there is none.
	last, more bool

	next        gjson.Result // the cursor or URL
	records     gjson.Result
	recordsPath string
	header      http.Header
	text        []byte
}

// All yields each record's JSON, as it was written.
func (p Page) All(yield func(record string) bool) {
	if p.records.IsObject() {
		yield(p.records.Raw)
	} else if p.Records > 0 {
		p.records.ForEach(func(_, record gjson.Result) bool { return yield(record.Raw) })
	}
}

// NoContent is the page for a response whose status says that there are no records, such
// as a 204.
var NoContent = Page{Total: -1, last: true}

// The reasons why a body is not a page.
var (
	ErrCutOff  = errors.New("the body is cut off")
	ErrNotPage = errors.New("the body has no array of records")
)

var byteOrderMark = []byte("\ufeff")

// Read finds the page in a response's decoded body.
func (s *Style) Read(h http.Header, body []byte) (Page, error) {
	text := bytes.TrimPrefix(body, byteOrderMark)
	if !json.Valid(text) {
		var value json.RawMessage
		if err := json.NewDecoder(bytes.NewReader(text)).Decode(&value); errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
			return Page{}, ErrCutOff
		}
		return Page{}, ErrNotPage
	}
	p := Page{Total: s.total(h, text), recordsPath: s.Records, header: h, text: text}
	switch {
	case s.Link:
		p.Next = nextLink(h)
	case s.Cursor != "" || s.Next != "":
		p.next = nextAt(text, cmp.Or(s.Cursor, s.Next))
		p.Next = scalar(p.next)
	}
	if name := cmp.Or(s.Last, s.More); name != "" {
		if flag, err := strconv.ParseBool(cmp.Or(h.Get(name), field.Text(text, name))); err == nil {
			p.last = flag == (s.Last != "")
			p.more = !p.last
		}
	}
	if p.last {
		p.Next = ""
	}
	p.records = s.recordsIn(text)
	if s.Objects && p.records.IsObject() {
		return Page{Records: 1, Total: -1, records: p.records, header: h, text: text}, nil
	}
	// Some providers leave an empty array out, or make it null.
	paged := p.Next != "" || p.Total >= 0 || p.last || p.more || p.records.Exists() && p.next.Exists()
	if !p.records.IsArray() && (p.records.Type != gjson.Null || !paged) {
		return Page{}, ErrNotPage
	}
	p.Records = int(p.records.Get("#").Int())
	return p, nil
}

// anyKey is for a provider that names the array after what was asked for.
const anyKey = "*"

// recordsIn returns the value at the path of records.
func (s *Style) recordsIn(text []byte) gjson.Result {
	key := lastKey.FindString(s.Records)
	_, _, byStatement := splitClause(s.Offset)
	if records := field.Get(text, s.Records); records.Exists() || key != anyKey && !byStatement {
		return records
	}
	holder := field.Get(text, parentOf(s.Records))
	values := slices.Collect(maps.Values(holder.Map()))
	// A statement that matches nothing is answered with no array, and at most a count of 0.
	if byStatement && holder.IsObject() && !slices.ContainsFunc(values, isSet) {
		return gjson.Parse("[]")
	}
	if arrays := slices.DeleteFunc(values, func(v gjson.Result) bool { return !v.IsArray() }); key == anyKey && len(arrays) == 1 {
		return arrays[0]
	}
	return gjson.Result{}
}

// nextAt returns the value at a path in which [-1] may stand for an array's last element.
func nextAt(text []byte, path string) gjson.Result {
	array, rest, throughLast := strings.Cut(path, "[-1]")
	if !throughLast {
		return field.Get(text, path)
	}
	elements := field.Get(text, array).Array()
	if len(elements) == 0 {
		return gjson.Result{}
	}
	return field.Get([]byte(elements[len(elements)-1].Raw), rest)
}

func (s *Style) total(h http.Header, text []byte) int64 {
	names := []string{s.Total}
	switch s.Total {
	case "":
		return -1
	case UsualTotal:
		names = usualTotals
	}
	for _, name := range names {
		if n, err := strconv.ParseInt(cmp.Or(h.Get(name), scalar(field.Get(text, name))), 10, 64); err == nil {
			return n
		}
	}
	return -1
}

// scalar is a value as a parameter takes it, with every digit. It is empty for
// null, false and the like.
func scalar(r gjson.Result) string {
	if r.Type == gjson.Number || r.Type == gjson.JSON && len(r.Map())+len(r.Get("0").Raw) > 0 {
		return r.Raw
	}
	return r.Str
}

var (
	link     = regexp.MustCompile(`<([^>]*)>((?:[^,"]|"(?:[^"\\]|\\.)*")*)`)
	linkRels = regexp.MustCompile(`(?i);\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))`)
)

// nextLink is the target of the Link whose relation is next (RFC 8288).
func nextLink(h http.Header) string {
	for _, l := range link.FindAllStringSubmatch(strings.Join(h.Values("Link"), ","), -1) {
		for _, param := range linkRels.FindAllStringSubmatch(l[2], -1) {
			if strings.EqualFold(param[1], "rel") && strings.Contains(" "+strings.ToLower(param[2]+param[3])+" ", " next ") {
				return l[1]
			}
		}
	}
	return ""
}
