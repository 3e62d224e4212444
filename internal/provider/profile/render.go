package profile

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/quotagate/quotagate/internal/provider/dialect"
	"github.com/quotagate/quotagate/retry"
)

// WriteList writes a table of profiles for people, one on each line.
func WriteList(w io.Writer, profiles []*Profile) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tHOSTS\tKNOWS")
	for _, p := range profiles {
		hosts := strings.Join(p.Hosts, "")
		if len(p.Hosts) > 1 {
			hosts = fmt.Sprintf("%s and %d more", p.Hosts[0], len(p.Hosts)-1)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", p.Name, hosts, p.summary())
	}
	return table.Flush()
}

func (p *Profile) summary() string {
	var parts []string
	if len(p.Limits) == 1 {
		parts = append(parts, p.Limits[0].Allows().String())
	} else if len(p.Limits) > 1 {
		parts = append(parts, fmt.Sprintf("%d limits", len(p.Limits)))
	}
	for _, c := range p.Concurrency {
		parts = append(parts, fmt.Sprintf("%d in flight", c.Requests))
	}
	if len(p.Routes) > 0 {
		parts = append(parts, "costs")
	}
	if p.Scope != nil {
		parts = append(parts, "scope")
	}
	if p.Idempotency.honoursKey() {
		parts = append(parts, "idempotency key")
	}
	if p.ThrottledWrites.Retry || len(p.Reads) > 0 {
		parts = append(parts, "retries")
	}
	if len(p.Pagination) > 0 {
		parts = append(parts, "pages")
	}
	if len(p.Links) > 0 {
		parts = append(parts, "links")
	}
	if p.Webhooks != nil {
		parts = append(parts, "webhooks")
	}
	if p.OAuth2 != nil {
		parts = append(parts, "tokens")
	}
	if len(quirks(&p.Dialect)) > 0 {
		parts = append(parts, "dialect")
	}
	return cmp.Or(strings.Join(parts, ", "), "no figures")
}

// WriteText writes all that p says for people, each fact above its source.
func (p *Profile) WriteText(w io.Writer) error {
	var doc document
	fmt.Fprintf(&doc, "%s (profile %s)\n", cmp.Or(p.Title, p.Name), p.Name)
	doc.section("Hosts", sourced{facts: p.Hosts})
	doc.section("Scope", p.Scope.describe())
	doc.section("Limits", describeAll(p.Limits, Limit.describe)...)
	doc.section("Concurrency", describeAll(p.Concurrency, Cap.describe)...)
	doc.section("Costs", describeAll(p.Routes, Route.describe)...)
	doc.section("Time-out", p.Timeout.describe())
	doc.section("Idempotency", p.Idempotency.describe())
	doc.section("Throttled writes", p.ThrottledWrites.describe())
	doc.section("POSTs that only read", describeAll(p.Reads, Read.describe)...)
	doc.section("Pages, for pull", describeAll(p.Pagination, Listing.describe)...)
	doc.section("URLs that are pointed at the gate", describeAll(p.Links, Link.describe)...)
	doc.section("Dialect", sourced{quirks(&p.Dialect), p.DialectSource})
	doc.section("Webhooks", p.describeWebhooks())
	doc.section("OAuth 2", p.OAuth2.describe())
	doc.section("Notes", sourced{facts: p.Notes})
	_, err := io.WriteString(w, doc.String())
	return err
}

// sourced is some facts and where they are from.
type sourced struct {
	facts  []string
	source string
}

func fact(text, source string) sourced { return sourced{[]string{text}, source} }

func describeAll[T any](items []T, describe func(T) sourced) []sourced {
	var all []sourced
	for _, item := range items {
		all = append(all, describe(item))
	}
	return all
}

type document struct{ strings.Builder }

// section writes a titled list, unless it is empty. Consecutive entries with the
// same source cite it once.
func (p *document) section(title string, entries ...sourced) {
	if len(entries) == 0 || len(entries[0].facts) == 0 {
		return
	}
	fmt.Fprintf(p, "\n%s\n", title)
	for i, e := range entries {
		for _, fact := range e.facts {
			fmt.Fprintf(p, "  %s\n", fact)
		}
		if e.source != "" && (i+1 == len(entries) || entries[i+1].source != e.source) {
			fmt.Fprintf(p, "    source: %s\n", e.source)
		}
	}
}

func (s *Scope) describe() sourced {
	switch {
	case s == nil:
		return fact("one for each credential", "")
	case s.Shared:
		return fact("one for all credentials", s.Source)
	}
	var parts []string
	for _, name := range s.Headers {
		parts = append(parts, "header "+name)
	}
	for _, name := range s.Params {
		parts = append(parts, "parameter "+name)
	}
	if s.Segment > 0 {
		parts = append(parts, fmt.Sprintf("path segment %d", s.Segment))
	}
	return fact("one for each value of "+strings.Join(parts, " and "), s.Source)
}

var sharing = map[Per]string{
	PerScope:         "for each scope",
	PerProvider:      "shared by all scopes",
	PerScopeRoute:    "for each scope and route",
	PerProviderRoute: "for each route, shared by all scopes",
}

func (l Limit) describe() sourced {
	text := fmt.Sprintf("%s: %s %s", l.Name, l.Allows(), sharing[l.Per])
	if on := describeMatch(l.Method, l.Paths); on != "" {
		text += ", on " + on
	}
	if l.Unreported {
		text += ", whatever the headers report"
	}
	return fact(text, l.Source)
}

func (r Route) describe() sourced {
	return fact(fmt.Sprintf("%s: %d", cmp.Or(describeMatch(r.Method, r.Paths), "any request"), r.Cost), r.Source)
}

func describeMatch(method string, paths []string) string {
	return strings.TrimSpace(method + " " + strings.Join(paths, ", "))
}

func (c Cap) describe() sourced {
	return fact(fmt.Sprintf("%d requests in flight %s", c.Requests, sharing[c.Per]), c.Source)
}

func (k *Idempotency) describe() sourced {
	switch {
	case k == nil:
		return fact("not known, so the gate's default headers count as keys", "")
	case !k.honoursKey():
		return fact("no header is known to be honoured, so none counts as a key unless `idempotency_header` names it", k.Source)
	}
	lifetime := fmt.Sprint("honoured for ", k.Lifetime)
	if k.Lifetime == 0 {
		lifetime = fmt.Sprint("assumed to be honoured for ", Duration(retry.AssumedKeyLifetime))
	}
	places := slices.Clone(k.Headers)
	for _, name := range k.Params {
		places = append(places, "the query parameter "+name)
	}
	return fact(fmt.Sprintf("%s on %s, %s", strings.Join(places, " or "), cmp.Or(strings.Join(k.Methods, ", "), "any write"), lifetime), k.Source)
}

func (w ThrottledWrites) describe() sourced {
	if !w.Retry {
		return sourced{}
	}
	return fact("are not carried out, so they are retried even with no key", w.Source)
}

func (r Read) describe() sourced {
	text := strings.Join(r.Paths, ", ")
	if r.GraphQL {
		text += ", if the body is a GraphQL query"
	}
	return fact(text, r.Source)
}

func (l Listing) describe() sourced {
	s, _ := l.Style() // checked at load
	flags := []string{"--records", s.Records}
	for _, flag := range [][2]string{
		{"cursor", s.Cursor}, {"param", s.Param}, {"next", s.Next}, {"page", s.Page}, {"offset", s.Offset}, {"total", s.Total}, {"total-of", l.TotalOf},
		{"last", s.Last}, {"more", s.More}, {"key", strings.Join(l.Key, ",")},
	} {
		if strings.Contains(flag[1], " ") {
			flag[1] = "'" + flag[1] + "'"
		}
		if flag[1] != "" {
			flags = append(flags, "--"+flag[0], flag[1])
		}
	}
	text := strings.Join(flags, " ")
	if l.FirstPage != nil {
		text += fmt.Sprint(" --first-page ", s.FirstPage)
	}
	if s.FirstOffset != 0 {
		text += fmt.Sprint(", counted from ", s.FirstOffset)
	}
	if s.Link {
		text += " --link"
	}
	if l.MaxSize > 0 {
		text += fmt.Sprintf(", with %s=%d", l.SizeParam, l.MaxSize)
	}
	return fact(cmp.Or(strings.Join(l.Paths, ", "), "any path")+": "+text, l.Source)
}

func (l Link) describe() sourced {
	return fact(cmp.Or(strings.Join(l.Paths, ", "), "any path")+": "+strings.Join(l.Fields, ", "), l.Source)
}

var unitNames = map[dialect.TimeUnit]string{
	dialect.Milliseconds: "milliseconds", dialect.Seconds: "seconds", dialect.Minutes: "minutes",
}

func quirks(d *dialect.Dialect) []string {
	var all []string
	if d.ResetUnit != "" {
		all = append(all, "a reset is in "+unitNames[d.ResetUnit])
	}
	if d.RetryAfterUnit != "" {
		all = append(all, "Retry-After is in "+unitNames[d.RetryAfterUnit])
	}
	if d.WindowSeconds > 0 {
		all = append(all, fmt.Sprint("a quota that states no window has one of ", Duration(time.Duration(d.WindowSeconds)*time.Second)))
	}
	if d.ThrottleWaitSeconds > 0 {
		all = append(all, fmt.Sprint("after a throttle that gives no time, wait ", Duration(time.Duration(d.ThrottleWaitSeconds)*time.Second)))
	}
	if d.ZeroLimitIsConcurrency {
		all = append(all, "an error with a limit of 0 means too many requests in flight")
	}
	for _, s := range d.Throttles {
		all = append(all, "a throttle: "+describeSignal(s))
	}
	for _, s := range d.NotThrottles {
		all = append(all, "no throttle: "+describeSignal(s))
	}
	for _, q := range d.BodyQuotas {
		all = append(all, fmt.Sprintf("the body from *%s reports the %s left in %s", q.PathSuffix, cmp.Or(q.Unit, "requests"), q.Remaining))
	}
	return all
}

func describeSignal(s dialect.Signal) string {
	text := "status " + strings.ReplaceAll(strings.Trim(fmt.Sprint(s.Status), "[]"), " ", " or ")
	if s.PathSuffix != "" {
		text += " from *" + s.PathSuffix
	}
	field := cmp.Or(s.JSON, "<"+s.XML+">")
	if s.Phrase != "" {
		text += fmt.Sprintf(" whose %s holds %q", field, s.Phrase)
	} else {
		text += fmt.Sprintf(" whose %s is %s", field, strings.Join(s.Codes, " or "))
	}
	if s.Wait != "" {
		text += ", with the wait in " + s.Wait
	}
	if s.Partial {
		text += "; only that part was throttled"
	}
	return text
}

func (t *Timeout) describe() sourced {
	if t == nil {
		return sourced{}
	}
	return fact(fmt.Sprint("an answer may take ", t.After), t.Source)
}

func (p *Profile) describeWebhooks() sourced {
	s := p.Webhooks
	if s == nil {
		return sourced{}
	}
	return fact(fmt.Sprintf("checked by `verify %s SECRET`, from %s", p.Name, cmp.Or(s.Header, s.JSON)), s.Source)
}
