package paging

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/quotagate/quotagate/internal/field"
)

// isEmptyEnd reports whether p has no records, and leads to no other page.
func (p Page) isEmptyEnd() bool { return p.Records == 0 && p.Next == "" }

// HasCursor reports whether p has the field for the next cursor or URL, even as
// null.
func (p Page) HasCursor() bool { return p.next.Exists() }

// SaysLast reports whether the style's flag, or one with a usual name such as
// has_more, says that p is the last page.
func (p Page) SaysLast() bool { return p.last || p.saysNoMore() }

var lastKey = regexp.MustCompile(`(?:\\.|[^.])+$`)

// parentOf returns a path without its last key: empty, or ending in a dot.
func parentOf(path string) string { return strings.TrimSuffix(path, lastKey.FindString(path)) }

// SiblingKeys returns the last key of a path, and the keys of the object in p that should
// hold it.
func (p Page) SiblingKeys(path string) (key string, others []string) {
	key = lastKey.FindString(path)
	others = slices.Sorted(maps.Keys(field.Get(p.text, parentOf(path)).Map()))
	return strings.ReplaceAll(key, `\.`, "."), others
}

// These match a field's path, with a dot in front, or a header's name.
var (
	hasMoreField  = regexp.MustCompile(`(?i)\.has_?(more|next)(_?pages?)?$`)
	nextPageField = regexp.MustCompile(`(?i)\.next_?(page|records)?_?(cursor|link|url|token|offset)?$`)
	// pagingField matches a field whose name, or whose parent's, suggests pagination.
	// notNextPage matches those among them that do not lead to a later page.
	pagingField = regexp.MustCompile(`(?i)cursor|(\b|_)(next|after)|continu|(page|paging|resum\w*|skip)[-_]?token|marker|scroll|last_?(evaluated_?)?key|\.(paging|pagination|page_?info)\.`)
	notNextPage = regexp.MustCompile(`(?i)prev|before|self|first|current|start_?cursor|sort|order|retry|sync|refresh|\.last(\.href)?$`)
)

// MoreHint names the field or header that suggests a page after p, or returns "". If
// unproven is set, no page has shown the style to be right, so any field named like a next
// link counts.
func (p Page) MoreHint(unproven bool) string {
	switch {
	case p.last:
		return ""
	case p.more:
		return "its flag"
	case unproven && nextLink(p.header) != "":
		return "the Link header"
	}
	return p.find(func(path string, value gjson.Result) bool {
		return value.Type == gjson.True && hasMoreField.MatchString(path) || unproven && scalar(value) != "" && nextPageField.MatchString(path)
	})
}

// LikelyCursor names a field or a header of p that may lead to another page, or is
// empty. It is for a page that lacks the cursor which was named.
func (p Page) LikelyCursor() string {
	likely := func(name string) bool { return pagingField.MatchString(name) && !notNextPage.MatchString(name) }
	for _, name := range slices.Sorted(maps.Keys(p.header)) {
		if likely(name) && p.header.Get(name) != "" {
			return "the header " + name
		}
	}
	return p.find(func(path string, value gjson.Result) bool {
		// Beside the cursor, a paging object holds counts and sizes.
		isCursor := value.Type == gjson.Number && likely(path[strings.LastIndex(path, "."):])
		return isCursor || value.Str != "" && likely(path)
	})
}

// These match the path of a count of pages, and of a count of records in an object that
// is about paging.
var (
	pageCount   = regexp.MustCompile(`(?i)(total[-_]?pages|page[-_]?count|num[-_]?pages|\.last_?page)$`)
	recordCount = regexp.MustCompile(`(?i)\.(paging|pagination|page|page_?info)\.(total(_?(count|rows|items|records|results|entries|elements))?|(item_?)?count)$`)
)

// LargerCount names a field or header that counts more records or pages than p alone
// accounts for, or returns "".
func (p Page) LargerCount() string {
	several := func(n int64) bool { return n > 1 && n != int64(p.Records) } // "page count" may be that of its records
	for _, name := range slices.Sorted(maps.Keys(p.header)) {
		if pageCount.MatchString(name) && several(gjson.Parse(p.header.Get(name)).Int()) {
			return "the header " + name
		}
	}
	return p.find(func(path string, value gjson.Result) bool {
		return pageCount.MatchString(path) && several(value.Int()) || recordCount.MatchString(path) && value.Int() > int64(p.Records)
	})
}

// metadataArray matches the path of an array that describes a page.
var metadataArray = regexp.MustCompile(`(?i)\._?(links|errors|warnings|messages|columns|fields|sort|filters)$`)

// LikelyRecords names the first array of objects in a body, or is empty.
func LikelyRecords(body []byte) string {
	return Page{text: body}.find(func(path string, value gjson.Result) bool {
		return value.IsArray() && value.Get("0").IsObject() && !metadataArray.MatchString(path)
	})
}

// OtherArray names an array of objects in p if p has nothing at the style's path of
// records. Otherwise it returns "".
func (p Page) OtherArray() string {
	if p.records.Exists() {
		return ""
	}
	return LikelyRecords(p.text)
}

func (p Page) saysNoMore() bool {
	return p.find(func(path string, value gjson.Result) bool {
		return value.Type == gjson.False && hasMoreField.MatchString(path) && !p.isOfAnotherListing(path)
	}) != ""
}

// isOfAnotherListing reports whether a field lies in an object that keeps other records under the
// same key as p's, as where a GraphQL answer has two connections. Its path has a dot in front.
func (p Page) isOfAnotherListing(path string) bool {
	key := lastKey.FindString(p.recordsPath)
	for i := 1; i < len(path); i++ {
		if path[i] != '.' {
			continue
		}
		if records := path[1:i+1] + key; records != p.recordsPath && field.Get(p.text, records).IsArray() {
			return true
		}
	}
	return false
}

// maxDepth is how far into a page its paging fields are looked for.
const maxDepth = 5

// find names the first field outside any array that matches, or is empty.
func (p Page) find(matches func(path string, value gjson.Result) bool) (found string) {
	var search func(path string, object gjson.Result, depth int)
	search = func(path string, object gjson.Result, depth int) {
		if !object.IsObject() || depth == maxDepth {
			return
		}
		object.ForEach(func(key, value gjson.Result) bool {
			if path := path + "." + key.Str; matches(path, value) {
				found = "the field " + path[1:]
			} else {
				search(path, value, depth+1)
			}
			return found == ""
		})
	}
	search("", gjson.ParseBytes(p.text), 0)
	return found
}
