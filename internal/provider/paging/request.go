package paging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/quotagate/quotagate/internal/field"
)

// sizeParams are the usual names of a page's size.
var sizeParams = []string{"limit", "per", "per_page", "perPage", "page_size", "pageSize", "pagesize", "size", "count", "$top"}

// A Request asks for a page, with parameters in its query or its JSON body.
type Request struct {
	*http.Request
	body []byte // nil unless it is a JSON object
}

// NewRequest reads the parameters of req, and leaves its body as it is.
func NewRequest(req *http.Request) (Request, error) {
	if req.Body == nil || req.GetBody == nil {
		return Request{Request: req}, nil
	}
	reader, err := req.GetBody()
	if err != nil {
		return Request{}, err
	}
	body, err := io.ReadAll(reader)
	if !json.Valid(body) || !gjson.ParseBytes(body).IsObject() {
		body = nil
	}
	return Request{req, body}, err
}

// pairs returns the query's parts as they were written, and the index of the
// one with the given name, or -1.
func (r Request) pairs(name string) (pairs []string, at int) {
	pairs = strings.FieldsFunc(r.URL.RawQuery, func(c rune) bool { return c == '&' })
	for i, pair := range pairs {
		key, _, _ := strings.Cut(pair, "=")
		if key, _ := url.QueryUnescape(key); key == name {
			return pairs, i
		}
	}
	return pairs, -1
}

func (r Request) param(name string) string {
	if param, keyword, isClause := splitClause(name); isClause {
		_, number, _ := cutClause(r.param(param), keyword)
		return number
	}
	if pairs, i := r.pairs(name); i >= 0 {
		_, value, _ := strings.Cut(pairs[i], "=")
		value, _ = url.QueryUnescape(value)
		return value
	}
	if r.body == nil || name == "" {
		return ""
	}
	return scalar(field.Get(r.body, name))
}

func (r Request) number(name string, otherwise int64) int64 {
	n, err := strconv.ParseInt(r.param(name), 10, 32)
	if err != nil {
		return otherwise
	}
	return n
}

// size is the size of page that is asked for, or 0.
func (r Request) size() int64 {
	for _, name := range sizeParams {
		if n := r.number(name, 0); n > 0 {
			return n
		}
	}
	return 0
}

// Place names the page that is asked for, so that a loop can be noticed.
func (r Request) Place(s *Style) string {
	if s.Cursor != "" {
		return r.param(s.Param)
	}
	return r.URL.RequestURI()
}

// ErrForeign is why a next URL is not followed.
var ErrForeign = errors.New("the next page is on another origin")

// Follow returns the request for the page after p. All else in it stays as the
// client sent it.
func (r Request) Follow(s *Style, p Page) (Request, error) {
	next := Request{r.Clone(r.Context()), r.body}
	for _, name := range []string{"If-None-Match", "If-Modified-Since"} {
		next.Header.Del(name) // they were about another page
	}
	if s.Cursor == "" {
		return next, next.goTo(p.Next)
	}
	return next, next.set(s.Param, p.next)
}

// canSet is false for a clause of a statement that the request lacks.
func (r Request) canSet(name string) bool {
	param, _, isClause := splitClause(name)
	return !isClause || r.param(param) != ""
}

// set gives a parameter a value: in the query if it is there or there is no JSON
// body, and otherwise in the body.
func (r *Request) set(name string, value gjson.Result) error {
	if param, keyword, isClause := splitClause(name); isClause {
		if !r.canSet(name) {
			return fmt.Errorf("cannot add %s to the parameter %s: put that in the URL, with any %% written as %%25", keyword, param)
		}
		statement := withClause(r.param(param), keyword, scalar(value))
		return r.set(param, gjson.ParseBytes(gjson.AppendJSONString(nil, statement)))
	}
	pairs, i := r.pairs(name)
	if r.body != nil && i < 0 {
		return r.setField(name, value.Raw)
	}
	if i < 0 {
		i, pairs = len(pairs), append(pairs, "")
	}
	pairs[i] = url.QueryEscape(name) + "=" + url.QueryEscape(scalar(value))
	r.URL.RawQuery = strings.Join(pairs, "&")
	return nil
}

func (r *Request) goTo(target string) error {
	// The request has the credentials, so it must go nowhere else.
	to, err := url.Parse(target)
	if err != nil || to.Opaque != "" || to.User != nil || to.Host != "" && !r.isProvider(to) {
		return ErrForeign
	}
	from := *r.URL
	from.Opaque = ""
	to = from.ResolveReference(to)
	r.URL.Opaque, r.URL.Path, r.URL.RawPath, r.URL.RawQuery = "", to.Path, to.RawPath, to.RawQuery
	return nil
}

func (r *Request) isProvider(u *url.URL) bool {
	bare := func(host string) string {
		return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), ":443"), ":80")
	}
	return bare(u.Host) == bare(r.URL.Host) || bare(u.Host) == bare(r.Host)
}

func (r *Request) setField(path, raw string) error {
	body, err := sjson.SetRawBytes(r.body, field.Selector(path), []byte(raw))
	if err != nil {
		return err
	}
	r.body, r.ContentLength = body, int64(len(body))
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, err = r.GetBody()
	return err
}
