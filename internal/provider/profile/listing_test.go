package profile

import (
	"slices"
	"strings"
	"testing"

	"github.com/quotagate/quotagate/internal/testutil/expect"
)

func TestListingAtPicksTheFirstEntryThatCoversThePath(t *testing.T) {
	for _, c := range []struct {
		profile, path, records string
		size                   int
	}{
		{"check", "/employees", "results", 100},
		{"check", "/workplaces", "results", 500},
		{"check", "/payrolls", "results", 0},
		{"gusto", "/v1/companies/7b1d/payrolls", ".", 100},
		{"gusto", "/v1/companies/7b1d/employees", ".", 0},
		{"gusto", "/v1/companies/7b1d/payrolls/42", "", 0},
		{"merge", "/api/hris/v1/employees", "results", 100},
		{"paylocity", "/api/v2/companies/B1234/employees/", ".", 0},
		{"personio", "/v1/company/employees", "data", 100},
		{"personio", "/v1/company/time-offs", "", 0},
		{"salesforce", "/services/data/v65.0/query/", "records", 0},
		{"xero", "/api.xro/2.0/invoices", "Invoices", 1000},
		{"xero", "/payroll.xro/2.0/Employees", "employees", 0},
		{"xero", "/payroll.xro/1.0/Employees", "Employees", 0},
		{"xero", "/payroll.xro/1.0/Employees/42", "", 0},
		{"aws", "/", "", 0},
	} {
		t.Run(c.profile+c.path, func(t *testing.T) {
			if got := must(Load(c.profile)).ListingAt(c.path); got.Records != c.records || got.MaxSize != c.size {
				t.Errorf("%s %s: got %+v, want records %q and size %d", c.profile, c.path, got, c.records, c.size)
			}
		})
	}
}

func TestEveryBuiltinListingWithPathsHasAKey(t *testing.T) {
	for _, p := range All() {
		t.Run(p.Name, func(t *testing.T) {
			for _, l := range p.Pagination {
				if len(l.Paths) > 0 && len(l.Key) == 0 {
					t.Errorf("%s: %v has no key", p.Name, l.Paths)
				}
			}
		})
	}
}

func TestNoBuiltinListingIsHiddenByAnEarlierOne(t *testing.T) {
	for _, p := range All() {
		t.Run(p.Name, func(t *testing.T) {
			for _, l := range p.Pagination {
				for _, pattern := range l.Paths {
					if got := p.ListingAt(strings.ReplaceAll(pattern, "*", "42")); !slices.Equal(got.Paths, l.Paths) {
						t.Errorf("%s: %s leads to the entry for %v", p.Name, pattern, got.Paths)
					}
				}
			}
		})
	}
}

func TestBuiltinListingsNameTheirRecordsKeyAndTotal(t *testing.T) {
	for _, c := range []struct{ profile, path, records, key, total string }{
		{"bamboohr", "/api/v1/employees", "data", "employeeId", "meta.total"},
		{"check", "/payrolls", "results", "id", ""},
		{"check", "/payroll_items", "results", "id", ""},
		{"check", "/employees/emp_1/paystubs", "results", "payroll", ""},
		{"deel", "/rest/v2/people", "data", "id", "page.total_rows"},
		{"deel", "/rest/legal-entities/7b1d/payroll-events", "data", "id", ""},
		{"deel", "/rest/v2/reports/payroll/cycles/42/gross-to-net", "data", "contract_oid", ""},
		{"deel", "/rest/gp/legal-entities/7b1d/reports", "data", "id", ""},
		{"deel", "/rest/v2/gp/workers/42/payslips", "data", "id", ""},
		{"deel", "/rest/eor/workers/42/payslips", "data", "id", ""},
		{"finch", "/employer/payment", ".", "id", ""},
		{"gusto", "/v1/companies/7b1d/payrolls", ".", "payroll_uuid", "X-Total-Count"},
		{"gusto", "/v1/employees/42/pay_stubs", ".", "uuid", "X-Total-Count"},
		{"gusto", "/v1/jobs/42/compensations", ".", "uuid", "X-Total-Count"},
		{"gusto", "/v1/contractors/42/payments", ".", "uuid", "X-Total-Count"},
		{"gusto", "/v1/payrolls/42/receipt", "employee_compensations", "employee_uuid", "X-Total-Count"},
		{"hibob", "/v1/bulk/people/salaries", "results", "employeeId", ""},
		{"merge", "/api/hris/v1/employee-payroll-runs", "results", "id", ""},
		{"merge", "/api/hris/v1/sync-status", "results", "", ""},
		{"paylocity", "/api/v2/companies/B1234/employees/42/paystatement/summary/2026", ".", "checkDate,transactionNumber,checkNumber,voucherNumber", "X-Pcty-Total-Count"},
		{"paylocity", "/api/v2/companies/B1234/employees/42/paystatement/summary/2026/2026-12-31", ".", "checkDate,transactionNumber,checkNumber,voucherNumber", "X-Pcty-Total-Count"},
		{"paylocity", "/api/v2/companies/B1234/employees/42/paystatement/details/2026", "", "", ""},
		{"personio", "/v1/company/employees", "data", "attributes.id.value", "metadata.total_elements"},
		{"remote", "/v1/employments", "data.employments", "id", "data.total_count"},
		{"remote", "/v1/payslips", "data.payslips", "id", "data.total_count"},
		{"remote", "/v1/payroll-runs", "payroll_runs", "id", ""},
		{"xero", "/payroll.xro/2.0/Employees", "employees", "employeeID", "pagination.itemCount"},
		{"xero", "/payroll.xro/2.0/Employees/42/SalaryAndWages", "salaryAndWages", "salaryAndWagesID", "pagination.itemCount"},
		{"xero", "/payroll.xro/2.0/payRuns", "payRuns", "payRunID", "pagination.itemCount"},
		// Xero spells it one way for the UK, and another for New Zealand.
		{"xero", "/payroll.xro/2.0/Payslips", "paySlips", "paySlipID", "pagination.itemCount"},
		{"xero", "/payroll.xro/2.0/PaySlips", "paySlips", "paySlipID", "pagination.itemCount"},
		{"xero", "/payroll.xro/1.0/Employees", "Employees", "EmployeeID", "off"},
		{"xero", "/payroll.xro/1.0/PayRuns", "PayRuns", "PayRunID", "off"},
	} {
		t.Run(c.profile+c.path, func(t *testing.T) {
			got := must(Load(c.profile)).ListingAt(c.path)
			expect.Equal(t, "records", got.Records, c.records)
			expect.Equal(t, "key", strings.Join(got.Key, ","), c.key)
			expect.Equal(t, "total", got.Total, c.total)
		})
	}
}

func TestFirstPageIsOneUnlessGivenEvenAsZero(t *testing.T) {
	for field, want := range map[string]int64{``: 1, `, "first_page": null`: 1, `, "first_page": 0`: 0} {
		t.Run(field, func(t *testing.T) {
			p, err := loadText(t, `{"name": "mine", "pagination": [{"page": "p", "total": "n"`+field+`}]}`)
			if err != nil {
				t.Fatal(err)
			}
			if got := must(p.ListingAt("/people").Style()).FirstPage; got != want {
				t.Errorf("%q: the first page is %d, want %d", field, got, want)
			}
		})
	}
}

func TestTextShowsPagination(t *testing.T) {
	for name, want := range map[string]string{
		"gusto":      "/v1/companies/*/payrolls: --records . --page page --total X-Total-Count --key payroll_uuid, with per=100",
		"merge":      "any path: --records results --cursor next --param cursor, with page_size=100",
		"github":     "any path: --records . --link",
		"paylocity":  "--page pagenumber",
		"deel":       "--cursor next_cursor --param cursor --more has_more --key contract_oid",
		"salesforce": "--last done --key Id",
	} {
		t.Run(name, func(t *testing.T) {
			var text strings.Builder
			if err := must(Load(name)).WriteText(&text); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(strings.Join(strings.Fields(text.String()), " "), want) {
				t.Errorf("%q is missing from:\n%s", want, &text)
			}
		})
	}
}
