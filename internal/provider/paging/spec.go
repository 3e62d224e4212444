package paging

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// A Spec is a [Style] as options, flags and profiles give it: with the defaults
// left out, and not yet checked.
type Spec struct {
	Records     string `json:"records,omitempty"`
	Cursor      string `json:"cursor,omitempty"`
	Param       string `json:"param,omitempty"`
	Next        string `json:"next,omitempty"`
	Link        bool   `json:"link,omitempty"`
	Page        string `json:"page,omitempty"`
	FirstPage   *int64 `json:"first_page,omitempty"`
	Offset      string `json:"offset,omitempty"`
	FirstOffset int64  `json:"first_offset,omitempty"`
	Total       string `json:"total,omitempty"`
	TotalOf     string `json:"total_of,omitempty"`
	Last        string `json:"last,omitempty"`
	More        string `json:"more,omitempty"`
}

func (s Spec) byCursor() bool { return s.Cursor != "" || s.Param != "" }

// methodCount counts the ways to the next page that s names.
func (s Spec) methodCount() (n int) {
	for _, given := range []bool{s.byCursor(), s.Next != "", s.Link, s.Page != "", s.Offset != ""} {
		if given {
			n++
		}
	}
	return n
}

// Over returns s with its unset fields taken from base. It leaves out those that would tell
// where another listing ends.
func (s Spec) Over(base Spec) Spec {
	s.Records, s.FirstPage = cmp.Or(s.Records, base.Records), cmp.Or(s.FirstPage, base.FirstPage)
	// One answer may hold several listings, each in an object with its own paging fields.
	if object := parentOf(base.Records); object != "" && !strings.HasPrefix(s.Records, object) {
		for _, path := range []*string{&base.Cursor, &base.Next, &base.Total, &base.Last, &base.More} {
			if strings.HasPrefix(*path, object) {
				*path = ""
			}
		}
	}
	if s.Total == "" {
		s.Total, s.TotalOf = base.Total, cmp.Or(s.TotalOf, base.TotalOf)
	}
	if s.methodCount() == 0 {
		s.Cursor, s.Param, s.Next, s.Link, s.Page, s.Offset = base.Cursor, base.Param, base.Next, base.Link, base.Page, base.Offset
	} else if s.byCursor() {
		s.Cursor, s.Param = cmp.Or(s.Cursor, base.Cursor), cmp.Or(s.Param, base.Param)
	}
	// Another cursor or link may page backward, and base's flag would then end it at once.
	otherCursor := s.Cursor != "" && s.Cursor != noCursor && s.Cursor != base.Cursor
	otherLink := s.Next != "" && s.Next != base.Next || s.Link && !base.Link
	if s.Last == "" && s.More == "" && !otherCursor && !otherLink {
		s.Last, s.More = base.Last, base.More
	}
	if s.Offset == base.Offset {
		s.FirstOffset = cmp.Or(s.FirstOffset, base.FirstOffset)
	}
	return s
}

// Style checks s, and gives it its defaults.
func (s Spec) Style() (Style, error) {
	style := Style{
		Records: cmp.Or(s.Records, "data"), Next: s.Next, Link: s.Link,
		Page: s.Page, FirstPage: *cmp.Or(s.FirstPage, new(int64(1))), Offset: s.Offset, FirstOffset: s.FirstOffset,
		Total: s.Total, Last: s.Last, More: s.More,
	}
	if s.methodCount() == 0 || s.byCursor() {
		style.Cursor, style.Param = cmp.Or(s.Cursor, "next_cursor"), cmp.Or(s.Param, "cursor")
	}
	letters := strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(s.Total))
	style.TotalPages = s.TotalOf == "pages" || s.TotalOf == "" && (strings.HasSuffix(letters, "pages") || strings.HasSuffix(letters, "pagecount"))
	switch {
	case s.TotalOf != "" && s.TotalOf != "pages" && s.TotalOf != "records":
		return style, fmt.Errorf("total must be pages or records, not %q", s.TotalOf)
	case s.methodCount() > 1:
		return style, errors.New("pagination goes on in one way: keep one of cursor, next, link, page and offset")
	case s.Last != "" && s.More != "":
		return style, errors.New("one flag marks the last page: keep last or more")
	case s.Offset != "" && style.TotalPages:
		return style, errors.New("pagination by offset needs a total of records, not of pages")
	case strings.Contains(strings.TrimSuffix(style.Records, "[]"), "[]"):
		return style, errors.New("pagination needs the path of one array of records, such as data or result.items")
	}
	return style, nil
}
