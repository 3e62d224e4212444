package providers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	second, minute = time.Second, time.Minute
	byID           = `{"id":"c%d"}`
)

var (
	bare       = []throttle{{status: 429}}
	retryAfter = []throttle{{status: 429, header: []string{"Retry-After", "7"}, wait: 7 * second}}
	odataBatch = `{"responses":[{"id":"1","status":201},{"id":"2","status":429,"headers":{"Retry-After":"9"}}]}`
)

// reports returns a [limit.report] that writes these headers. An empty name is left out.
func reports(limitHeader string, size int, leftHeader, resetHeader string, format func(time.Time) any) func(http.Header, int, time.Time) {
	return func(h http.Header, left int, reset time.Time) {
		if limitHeader != "" {
			h.Set(limitHeader, strconv.Itoa(size))
		}
		h.Set(leftHeader, strconv.Itoa(left))
		h.Set(resetHeader, fmt.Sprint(format(reset)))
	}
}

func epoch(t time.Time) any { return t.Add(second - 1).Unix() }

func odata(p page) string {
	p = p.at("$skiptoken")
	if !p.more() {
		return `{"value":` + p.records(byID) + `}`
	}
	return fmt.Sprintf(`{"@odata.nextLink":%s,"value":%s}`, p.next("$skiptoken"), p.records(byID))
}

var quickBooksGrammar = regexp.MustCompile(`(?i)^select \* from (\w+)(?: where Notes = 'startposition 9')?(?: startposition ([1-9]\d*))?(?: maxresults \d{1,4})?$`)

func quickBooksQuery(p page) string {
	clauses := quickBooksGrammar.FindStringSubmatch(p.r.URL.Query().Get("query"))
	if clauses == nil {
		return `{"Fault":{"Error":[{"Message":"Error parsing query","code":"4000"}],"type":"ValidationFault"}}`
	}
	start, _ := strconv.Atoi(cmp.Or(clauses[2], "1")) // it is digits
	if p.from = start - 1; p.from >= listed {
		return `{"QueryResponse":{},"time":"2026-01-01T00:00:00Z"}`
	}
	return fmt.Sprintf(`{"QueryResponse":{%q:%s,"startPosition":%d},"time":"2026-01-01T00:00:00Z"}`, clauses[1], p.records(`{"Id":"%d"}`), start)
}

// linearIssues gives a cursor on the last page too, as a GraphQL connection does.
func linearIssues(p page) string {
	var request struct{ Variables struct{ After string } }
	if err := json.NewDecoder(p.r.Body).Decode(&request); err != nil {
		return `{"errors":[{"message":"POST body missing"}]}`
	}
	p.from, _ = strconv.Atoi(strings.TrimPrefix(request.Variables.After, "c")) // none is 0
	return fmt.Sprintf(`{"data":{"issues":{"nodes":%s,"pageInfo":{"hasNextPage":%t,"endCursor":"c%d"}}}}`,
		p.records(byID), p.more(), min(p.from+pageSize, listed))
}

// standIns leaves out the limits that are too large to reach in a quick test. A limit that
// is reported in headers has an invented size.
var standIns = map[string]standIn{
	"adp": {url: "https://api.adp.com/hr/v2/workers", throttles: bare, page: func(p page) string {
		if p = p.at("$skip"); p.from >= listed {
			p.w.WriteHeader(http.StatusNoContent)
			return ""
		}
		return `{"workers":` + p.records(`{"associateOID":"G%d"}`) + `}`
	}},
	"aws": {
		url: "https://portal.sso.eu-west-1.amazonaws.com/assignment/accounts",
		throttles: []throttle{ // those of DynamoDB and S3, which share the profile
			{status: 400, body: `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`},
			{status: 503, body: `<Error><Code>SlowDown</Code></Error>`},
		},
		page: func(p page) string {
			p = p.at("next_token")
			return fmt.Sprintf(`{"accountList":%s,"nextToken":%s}`, p.records(`{"accountId":"%012d"}`), p.cursor())
		},
	},
	"bamboohr": {url: "https://acme.bamboohr.com/api/v1/employees", throttles: retryAfter, page: func(p page) string {
		p = p.at("after")
		return fmt.Sprintf(`{"data":%s,"meta":{"total":%d},"_links":{"next":{"href":%s}}}`, p.records(`{"employeeId":"%d"}`), listed, p.next("after"))
	}},
	"business-central": {
		url: "https://api.businesscentral.dynamics.com/v2.0/production/api/v2.0/companies(1)/employees", page: odata,
		limits:    []limit{{requests: 6000, window: 5 * minute}, {requests: 100}},
		throttles: []throttle{{status: 429}, {target: "POST /v2.0/production/api/v2.0/$batch", status: 200, body: odataBatch, wait: 9 * second, partial: true}},
	},
	"check": {
		url: "https://api.checkhq.com/employees", throttles: retryAfter, limits: []limit{{requests: 10, window: second, acrossTokens: true}},
		page: func(p page) string {
			p = p.at("cursor")
			return fmt.Sprintf(`{"next":%s,"results":%s}`, p.next("cursor"), p.records(byID))
		},
	},
	"deel": {
		url: "https://api.letsdeel.com/rest/v2/people", throttles: bare, limits: []limit{{requests: 5, window: second, acrossTokens: true}},
		page: func(p page) string {
			return fmt.Sprintf(`{"data":%s,"page":{"total_rows":%d}}`, p.at("offset").records(byID), listed)
		},
	},
	"finch": {
		url: "https://api.tryfinch.com/employer/directory", throttles: []throttle{{status: 429, body: `{"finch_code":"finch_application_rl"}`}},
		limits: []limit{{requests: 20, window: minute, acrossTokens: true}, {requests: 12, window: minute, target: "POST /employer/pay-statement", acrossTokens: true}},
		page: func(p page) string {
			return fmt.Sprintf(`{"paging":{"count":%d},"individuals":%s}`, listed, p.at("offset").records(byID))
		},
	},
	"github": {
		url: "https://api.github.com/orgs/acme/members", page: func(p page) string { return p.linked("after").records(byID) },
		limits: []limit{{requests: 900, window: minute}, {requests: 180, window: minute, target: "POST /repos/acme/app/issues"}, {requests: 100}},
		throttles: []throttle{
			{status: 403, body: `{"message":"You have exceeded a secondary rate limit."}`, wait: minute},
			{target: "GET /graphql", status: 200, body: `{"errors":[{"type":"RATE_LIMITED"}]}`},
		},
	},
	"gusto": {
		url: "https://api.gusto.com/v1/companies/7/employees", throttles: retryAfter,
		limits: []limit{{requests: 200, window: minute}, {requests: 200, window: minute, acrossTokens: true, report: reports("X-RateLimit-Limit", 200,
			"X-RateLimit-Remaining", "X-RateLimit-Reset", func(t time.Time) any { return t.Format("2006-01-02 15:04:05 -0700") })}},
		page: func(p page) string { return p.numbered("page", 1).counted("X-Total-Count").records(`{"uuid":"u%d"}`) },
	},
	"hibob": {
		url: "https://api.hibob.com/v1/bulk/people/salaries", throttles: bare,
		limits: []limit{{requests: 50, window: minute, target: "POST /v1/people/search"}, {requests: 20, window: minute, target: "GET /v1/payroll/history"}},
		page: func(p page) string {
			p = p.at("cursor")
			return fmt.Sprintf(`{"results":%s,"response_metadata":{"next_cursor":%s}}`, p.records(`{"employeeId":"%d"}`), p.cursor())
		},
	},
	"linear": {
		url: "https://api.linear.app/graphql", page: linearIssues,
		data:      `{"query":"query($after: String) { issues(after: $after) { nodes { id } pageInfo { hasNextPage endCursor } } }"}`,
		throttles: []throttle{{status: 400, body: `{"errors":[{"extensions":{"code":"RATELIMITED"}}]}`}},
		limits: []limit{{requests: 60, window: time.Hour, report: reports("X-RateLimit-Requests-Limit", 60, "X-RateLimit-Requests-Remaining",
			"X-RateLimit-Requests-Reset", func(t time.Time) any { return t.UnixMilli() + 1 })}},
	},
	"merge": {url: "https://api.merge.dev/api/hris/v1/employees", throttles: bare, page: func(p page) string {
		p = p.at("cursor")
		return fmt.Sprintf(`{"next":%s,"results":%s}`, p.cursor(), p.records(byID))
	}},
	"microsoft-graph": {url: "https://graph.microsoft.com/v1.0/users", page: odata, throttles: []throttle{
		{status: 429, header: []string{"Retry-After", "2.128"}, wait: 2128 * time.Millisecond},
		{target: "POST /v1.0/$batch", status: 200, body: odataBatch, wait: 9 * second, partial: true},
		{target: "POST /v1.0/$batch", status: 424, body: odataBatch, wait: 9 * second, partial: true},
	}},
	"myob": {
		url: "https://api.myob.com/accountright/f1/Contact/Employee", limits: []limit{{requests: 8, window: second, acrossTokens: true}},
		throttles: []throttle{{status: 403, body: `{"Errors":[{"Name":"RateLimitError"}]}`}},
		page: func(p page) string {
			return fmt.Sprintf(`{"Items":%s,"Count":%d}`, p.at("$skip").records(`{"UID":"u%d"}`), listed)
		},
	},
	"netsuite": {
		url: "https://123.suitetalk.api.netsuite.com/services/rest/record/v1/employee", limits: []limit{{requests: 5, acrossTokens: true}},
		throttles: []throttle{{status: 429}, {status: 400, body: `{"error":{"code":"SSS_REQUEST_LIMIT_EXCEEDED"}}`}, {
			status: 500, header: []string{"Content-Type", "text/xml"}, body: `<s:Envelope><s:Body><s:Fault><faultcode>s:Server.userException</faultcode><detail>` +
				`<f:exceededRequestLimitFault><f:code>WS_CONCUR_SESSION_DISALLWD</f:code></f:exceededRequestLimitFault></detail></s:Fault></s:Body></s:Envelope>`,
		}},
		page: func(p page) string {
			p = p.at("offset")
			return fmt.Sprintf(`{"hasMore":%t,"items":%s,"totalResults":%d}`, p.more(), p.records(byID), listed)
		},
	},
	"okta": {
		url: "https://acme.okta.com/api/v1/users", throttles: []throttle{{status: 429, header: []string{"X-Rate-Limit-Limit", "0", "X-Rate-Limit-Remaining", "0"}}},
		limits: []limit{{requests: 35, acrossTokens: true}, {requests: 60, window: minute, report: reports("X-Rate-Limit-Limit", 60, "X-Rate-Limit-Remaining", "X-Rate-Limit-Reset", epoch)}},
		page:   func(p page) string { return p.linked("after").records(byID) },
	},
	"openai": {
		url: "https://api.openai.com/v1/batches", throttles: bare,
		page: func(p page) string {
			p = p.at("after")
			return fmt.Sprintf(`{"object":"list","data":%s,"has_more":%t}`, p.records(byID), p.more())
		},
		limits: []limit{{requests: 60, window: minute, report: reports("X-RateLimit-Limit-Requests", 60, "X-RateLimit-Remaining-Requests",
			"X-RateLimit-Reset-Requests", func(t time.Time) any { return time.Until(t).Truncate(time.Millisecond) + time.Millisecond })}},
	},
	"paychex": {url: "https://api.paychex.com/companies/7/workers", throttles: bare, page: func(p page) string {
		return fmt.Sprintf(`{"metadata":{"pagination":{"itemCount":%d}},"content":%s}`, listed, p.at("offset").records(`{"workerId":"w%d"}`))
	}},
	"paylocity": {
		url: "https://api.paylocity.com/api/v2/companies/7/employees", throttles: bare,
		limits: []limit{{requests: 25, window: second, acrossTokens: true}, {requests: 3, window: second, target: "POST"}, {requests: 5, window: second, target: "PUT /api/v2/companies/7/employees/1/sensitivedata"}},
		page: func(p page) string {
			return p.numbered("pagenumber", 0).counted("X-Pcty-Total-Count").records(`{"employeeId":"%d"}`)
		},
	},
	"personio": {
		url: "https://api.personio.de/v1/company/employees", throttles: bare,
		limits: []limit{{requests: 300, window: minute}, {requests: 15, window: second}, {requests: 60, window: minute, target: "POST /v1/company/documents"}},
		page: func(p page) string {
			return fmt.Sprintf(`{"metadata":{"total_elements":%d},"data":%s}`, listed, p.at("offset").records(`{"attributes":{"id":{"value":%d}}}`))
		},
	},
	"quickbooks": {
		url:    "https://quickbooks.api.intuit.com/v3/company/7/query?query=" + url.QueryEscape("select * from Employee where Notes = 'startposition 9'"),
		page:   quickBooksQuery,
		limits: []limit{{requests: 500, window: minute, acrossTokens: true}, {requests: 10, window: second}, {requests: 10}, {requests: 40, window: minute, target: "POST /v3/company/7/batch"}},
		throttles: []throttle{
			{status: 429, wait: minute},
			{status: 403, body: `<Fault><Error><Message>message=ThrottleExceeded; errorCode=003001; statusCode=403</Message></Error></Fault>`, wait: minute},
			{
				target: "POST /v3/company/7/batch?requestid=1", status: 200, wait: minute, partial: true,
				body: `{"BatchItemResponse":[{"bId":"1","Bill":{}},{"bId":"2","Fault":{"Error":[{"Message":"message=ThrottleExceeded; errorCode=003001"}]}}]}`,
			},
		},
	},
	"remote": {
		url: "https://gateway.remote.com/v1/employments", throttles: bare,
		limits: []limit{{requests: 250, window: minute, report: reports("", 0, "X-RateLimit-Remaining", "X-RateLimit-Reset", func(t time.Time) any { return time.Until(t).Milliseconds() + 1 })}},
		page: func(p page) string {
			return fmt.Sprintf(`{"data":{"total_count":%d,"employments":%s}}`, listed, p.numbered("page", 1).records(byID))
		},
	},
	"rippling": {
		url: "https://rest.ripplingapis.com/workers/", throttles: retryAfter, limits: []limit{{requests: 600, window: 10 * second}},
		page: func(p page) string {
			p = p.at("cursor")
			return fmt.Sprintf(`{"results":%s,"next_link":%s}`, p.records(byID), p.next("cursor"))
		},
	},
	"sage": {
		url: "https://api.accounting.sage.com/v3.1/contacts", throttles: bare, limits: []limit{{requests: 150, acrossTokens: true}},
		page: func(p page) string {
			return fmt.Sprintf(`{"$total":%d,"$items":%s}`, listed, p.numbered("page", 1).records(byID))
		},
	},
	"salesforce": {
		url: "https://acme.my.salesforce.com/services/data/v65.0/query", throttles: []throttle{{status: 403, body: `[{"errorCode":"REQUEST_LIMIT_EXCEEDED"}]`}},
		page: func(p page) string {
			_, _ = fmt.Sscanf(p.r.URL.Path, "/services/data/v65.0/query/01g-%d", &p.from) // the first page has no locator
			next := ""
			if p.more() {
				next = fmt.Sprintf(`"nextRecordsUrl":"/services/data/v65.0/query/01g-%d",`, p.from+pageSize)
			}
			return fmt.Sprintf(`{"totalSize":%d,"done":%t,%s"records":%s}`, listed, !p.more(), next, p.records(`{"Id":"a%d"}`))
		},
	},
	"shopify": {
		url: "https://acme.myshopify.com/admin/api/2026-10/customers.json",
		throttles: []throttle{
			{status: 429, header: []string{"Retry-After", "2.0"}, wait: 2 * second},
			{target: "POST /admin/api/2026-10/graphql.json", status: 200, body: `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`},
		},
		page: func(p page) string { return `{"customers":` + p.linked("page_info").records(byID) + `}` },
	},
	"stripe": {
		url: "https://api.stripe.com/v1/customers", throttles: bare, limits: []limit{{requests: 25, window: second}},
		page: func(p page) string {
			p = p.at("starting_after")
			return fmt.Sprintf(`{"object":"list","has_more":%t,"data":%s}`, p.more(), p.records(byID))
		},
	},
	"ukg": {
		url: "https://service4.ultipro.com/personnel/v1/person-details", throttles: []throttle{{status: 429, wait: second}},
		page: func(p page) string { return p.numbered("page", 1).records(`{"employeeId":"E%d","companyId":"C1"}`) },
	},
	"workday": {url: "https://wd5-services1.myworkday.com/ccx/api/staffing/v6/acme/workers", throttles: bare, page: func(p page) string {
		return fmt.Sprintf(`{"total":%d,"data":%s}`, listed, p.at("offset").records(byID))
	}},
	"xero": {
		url: "https://api.xero.com/api.xro/2.0/Invoices", throttles: retryAfter, limits: []limit{{requests: 60, window: minute}, {requests: 5}},
		page: func(p page) string {
			return fmt.Sprintf(`{"pagination":{"itemCount":%d},"Invoices":%s}`, listed, p.numbered("page", 1).records(`{"InvoiceID":"i%d"}`))
		},
	},
	"zoho-books": {
		url: "https://www.zohoapis.com/books/v3/invoices?organization_id=7", throttles: []throttle{{status: 429, body: `{"code":44}`}},
		limits: []limit{{requests: 100, window: minute, acrossTokens: true}, {requests: 5, acrossTokens: true}},
		page: func(p page) string {
			p = p.numbered("page", 1)
			return fmt.Sprintf(`{"code":0,"invoices":%s,"page_context":{"has_more_page":%t}}`, p.records(`{"invoice_id":"%d"}`), p.more())
		},
	},
}
