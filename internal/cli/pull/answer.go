package pull

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/quotagate/quotagate/internal/gate"
	"github.com/quotagate/quotagate/internal/problem"
	"github.com/quotagate/quotagate/internal/provider/dialect"
	"github.com/quotagate/quotagate/internal/provider/paging"
	"github.com/quotagate/quotagate/internal/telemetry/status"
	"github.com/quotagate/quotagate/retry"
)

// An answer is a response, the gate's report on it, and the page that was read from it.
type answer struct {
	*http.Response
	report         gate.Report
	afterFirstPage bool
	inspected      bool
	page           page
	withheld       bool  // the page is empty, though something says that it has records
	fault          error // why an inspected body is no page
	html           bool
	// bodyHint describes a body that is not a page, for the error message.
	bodyHint string
}

// isHTML reports whether a body is HTML. Valid JSON never is, since some providers
// mislabel it.
func isHTML(h http.Header, body []byte) bool {
	return strings.Contains(h.Get("Content-Type")+http.DetectContentType(body), "html") && !json.Valid(body)
}

// describeBody returns the end of an error message about a body that is not a page.
func describeBody(h http.Header, body []byte) string {
	if array := paging.LikelyRecords(body); array != "" {
		return ", but has one in " + status.Printable(array)
	}
	if kind, _, err := mime.ParseMediaType(h.Get("Content-Type")); err == nil && !json.Valid(body) {
		return "; it is not one JSON value at all, and its type is " + kind
	}
	return ""
}

// expiredStatuses are those with which providers refuse an expired cursor.
var expiredStatuses = []int{http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusGone, http.StatusUnprocessableEntity}

// A notFound says that the provider has nothing at a listing's URL.
type notFound struct{ answered string }

func (n notFound) Error() string { return n.answered }

func isNotFound(err error) bool {
	_, is := errors.AsType[notFound](err)
	return is
}

// classify returns nil if a holds the page, and otherwise a [retryableError], an [outage]
// or a [refusal]. It never quotes the provider's body, which may hold a credential or pay
// data.
func (f *fetch) classify(a *answer) error {
	answered := fmt.Sprintf("the provider answered %d %s", a.StatusCode, http.StatusText(a.StatusCode))
	_, isProblem := problem.Origin(a.Header)
	transient := a.report.Outcome == retry.Throttled || a.report.Outcome == retry.Failed || a.StatusCode >= http.StatusInternalServerError
	switch {
	case isProblem:
		return sidecarProblem(a.Response)
	case a.inspected:
		return f.classifyBody(a)
	case transient && f.viaSidecar() && f.Data != nil:
		return outage{answered + ", and the gate does not try again: for it to retry a POST that only reads, mark the route `safe` in the gate's configuration"}
	case transient && f.viaSidecar():
		return outage{answered + ", and the gate does not try again"}
	case transient:
		return retryableError{cause: answered, wait: backoffOf(&a.report)}
	case a.StatusCode == http.StatusAccepted:
		return retryableError{cause: answered + ", so its data is not ready yet", wait: retryAfter(a.Header)}
	case a.StatusCode == http.StatusNoContent, a.StatusCode == http.StatusNotModified && f.template.hasSince:
		a.page.Page = paging.NoContent
		return nil
	case a.report.Outcome == retry.Unauthorized, a.StatusCode == http.StatusUnauthorized && f.target.refresh():
		return retryableError{cause: "the credential has been replaced"}
	case f.Lend != nil && (a.StatusCode == http.StatusUnauthorized || a.StatusCode == http.StatusForbidden):
		return refusef("%s: check that the grant covers this URL and company", answered)
	case a.StatusCode == http.StatusUnauthorized, a.StatusCode == http.StatusForbidden:
		return refusef("%s: check the credential in --header%s, and run the command again", answered, f.headers.hint())
	case a.afterFirstPage && slices.Contains(expiredStatuses, a.StatusCode) && f.style.Numbered():
		return refusef("%s: if that is how it ends a listing, name --total or --last", answered)
	case a.afterFirstPage && slices.Contains(expiredStatuses, a.StatusCode):
		return refusef("%s to the cursor, which has probably expired: start over with --restart", answered)
	case a.StatusCode/100 == 3:
		return refusef("%s: redirects are not followed, so give the URL that it leads to", answered)
	case a.StatusCode == http.StatusNotFound, a.StatusCode == http.StatusGone:
		return refusef("%w: check the URL and --data", notFound{answered})
	}
	return refusef("%s: check the URL and --data", answered)
}

// retryAfter returns the wait that Retry-After gives, or else defaultBackoff.
func retryAfter(h http.Header) time.Duration { return cmp.Or(dialect.RetryAfter(h), defaultBackoff) }

func (f *fetch) classifyBody(a *answer) error {
	failure, _ := errors.AsType[*paging.Failure](a.fault)
	_, unwritable := errors.AsType[*fs.PathError](a.fault)
	switch {
	case a.withheld: // the caller asks again
		return nil
	case a.report.Outcome == retry.Throttled:
		return retryableError{cause: "the provider is throttling", wait: backoffOf(&a.report)}
	case a.report.Outcome == retry.Failed, errors.Is(a.fault, paging.ErrCutOff):
		return retryableError{cause: "the page was cut off", wait: backoffOf(&a.report)}
	case a.fault == nil, unwritable:
		return a.fault
	case failure != nil:
		return classifyFailure(a, failure)
	case errors.Is(a.fault, paging.ErrPartTooLarge):
		return refusef("it has over %s in one record, or outside the array at %s: check --records", humanize.Bytes(paging.MaxPart), f.style.Records)
	case a.afterFirstPage: // such as a maintenance page
		return retryableError{cause: "the provider answered with something that is not a page", wait: defaultBackoff}
	case a.html:
		return refusef("it is HTML, not JSON: check the URL and the credential")
	case errors.Is(a.fault, paging.ErrNotPage):
		advice := "name the array with --records, or give --records . if the body is one"
		if f.profile.Name == "" {
			advice = "name the provider with --profile, or " + advice
		}
		return refusef("it is not JSON with an array at %s%s: %s", f.style.Records, a.bodyHint, advice)
	}
	return refusal{a.fault}
}

// classifyFailure makes an error within a 200 retryable, unless it shows that the request
// is wrong.
func classifyFailure(a *answer, failure *paging.Failure) error {
	mayPass := failure.Status == http.StatusAccepted || failure.Status == http.StatusTooManyRequests || failure.Status >= http.StatusInternalServerError
	if mayPass || failure.Status == 0 && (a.afterFirstPage || a.page.Records > 0) {
		return retryableError{cause: failure.Error(), wait: retryAfter(a.Header)}
	}
	return refusef("%w: check the URL, --data and the credential", failure)
}
