package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/quotagate/quotagate/caddymodule"
	"github.com/quotagate/quotagate/internal/cli/check"
	"github.com/quotagate/quotagate/internal/cli/pull"
	"github.com/quotagate/quotagate/internal/telemetry/status"
	"github.com/quotagate/quotagate/internal/textfile"
)

func init() {
	register(caddycmd.Command{
		Name:  "pull",
		Usage: "<url> --out <file> [--header <name: value>] [--validate payroll|<file>] [--cutoff <time>] [--fallback-csv <file>]",
		Short: "Fetches every page of a listing into a file, exactly once",
		Long: `Fetches every page of a listing into a file of JSON Lines or CSV, within the
provider's quota. The URL is the provider's, or a running gate's.

	$ quotagate pull https://api.provider.example/v1/payruns --out run.jsonl \
		--header 'Authorization: Bearer {env.TOKEN}'

If it is stopped, the same command resumes. The file appears only when the
run is complete; FILE.manifest.json then gives counts, totals and a checksum.
After that, the same command fetches anew.

The URL, a header or --data may hold {record.FIELD}, for each record of an
earlier pull, and {since}, for the start of the last complete run.

	$ quotagate pull 'https://api.provider.example/v1/payruns/{record.id}/payslips' \
		--for-each run.jsonl --out payslips.jsonl
	$ quotagate pull 'https://api.provider.example/v1/employees?updated_after={since}' \
		--since 2026-01-01T00:00:00Z --out changes.jsonl

Exit status:
  0  complete
  1  not complete; the same command resumes
  2  not complete; something must be changed first
  3  complete, with records in FILE.rejects.jsonl
  4  complete, from --fallback-csv
  5  both 3 and 4`,
		CobraFunc: func(cmd *cobra.Command) { new(pullFlags).register(cmd) },
	})
}

type pullFlags struct {
	pull.Command
	config                             string
	data, contract, cutoff, since      string
	maxWait, timeout, maxAge, headroom string
	limits                             []string
	firstPage                          int64
	csv                                csvFlags
	json                               bool
}

func (p *pullFlags) register(cmd *cobra.Command) {
	flags, defaults := cmd.Flags(), pull.Defaults()
	flags.SortFlags = false
	flags.StringVarP(&p.Out, "out", "o", "", "The file to write: CSV if it ends in .csv, and otherwise JSON Lines")
	flags.StringArrayVarP(&p.Headers, "header", "H", nil, "A request header, which may hold {env.NAME}, or {file.PATH} to read for each attempt; may repeat")
	flags.StringVarP(&p.config, "config", "c", "", "A Caddyfile, whose directive for the URL gives the OAuth 2 grant, header_up and TLS settings")
	flags.StringVar(&p.data, "data", "", "Read by POST, with this body or that of @FILE")
	flags.StringVar(&p.contract, "validate", "", "The record contract: payroll, or a JSON file")
	flags.StringSliceVar(&p.Key, "key", nil, "The fields that identify a record (default: the profile's, or an id with employee and pay period)")
	flags.StringVar(&p.cutoff, "cutoff", "", "Warn if the run may end after this time, as in 2026-12-31T17:00:00-08:00")
	flags.BoolVar(&p.Restart, "restart", false, "Discard an unfinished run, and replace the file even if another command made it")
	flags.StringVar(&p.maxAge, "max-age", strings.TrimSuffix(defaults.MaxAge.String(), "0m0s"), "Start over if the unfinished run began longer ago")
	flags.BoolVar(&p.json, "json", false, "Print the manifest")

	flags.StringVar(&p.ForEach, "for-each", "", "Pull once for each record of this JSON Lines or CSV file, which fills in {record.FIELD}")
	flags.IntVar(&p.Concurrency, "concurrency", defaults.Concurrency, "The most records of --for-each to pull in parallel")
	flags.StringVar(&p.since, "since", "", "The value of {since} until the first run completes, as in 2026-01-01T00:00:00Z")

	flags.StringVar(&p.Profile, "profile", "", "A built-in profile, a file, or off (default: by the provider's host)")
	flags.StringArrayVar(&p.limits, "limit", nil, limitHelp)
	flags.StringVar(&p.headroom, "headroom", fmt.Sprintf("%.0f%%", 100*defaults.Headroom), "The share of each quota to leave to other clients. Half of the default may be spent rather than wait out a quota of an hour or longer")
	flags.StringVar(&p.DataDir, "data-dir", "", "The directory in which runs share their count of spent quota, or off (default: "+sharedDirHelp+")")
	flags.StringVar(&p.maxWait, "max-wait", defaults.MaxWait.String(), "The longest to wait for one page, over all its attempts")
	flags.StringVar(&p.timeout, "timeout", "", "The longest that one attempt may take (default: the profile's, or 1m)")

	flags.StringVar(&p.Pages.Records, "records", "", "The path of the array of records, or . for the body (default data)")
	flags.StringVar(&p.Pages.Cursor, "cursor", "", "The path of the next cursor, or none for a report with no pages (default next_cursor)")
	flags.StringVar(&p.Pages.Param, "param", "", "The parameter that takes the cursor (default cursor)")
	flags.StringVar(&p.Pages.Next, "next", "", "The path of the next page's URL")
	flags.BoolVar(&p.Pages.Link, "link", false, "The next page's URL is in the Link header")
	flags.StringVar(&p.Pages.Page, "page", "", "The parameter that numbers pages")
	flags.Int64Var(&p.firstPage, "first-page", 1, "The number of the first page")
	flags.StringVar(&p.Pages.Offset, "offset", "", "The parameter that counts the records to skip")
	flags.StringVar(&p.Pages.Total, "total", "", "The header or path of the provider's total, or off (default: the usual ones)")
	flags.StringVar(&p.Pages.TotalOf, "total-of", "", "What the total counts: records or pages (default: by its name)")
	flags.StringVar(&p.Pages.Last, "last", "", "The header or path of a flag that is true on the last page")
	flags.StringVar(&p.Pages.More, "more", "", "The header or path of a flag that is false on the last page")
	flags.IntVar(&p.Readings, "readings", 0, "The least number of passes through a listing of several pages: 1 or 2 (default: 2 for numbered pages)")

	flags.StringVar(&p.FallbackCSV, "fallback-csv", "", "Complete the run from this export if the provider stays throttled or down")
	p.csv.register(cmd)

	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return exit(cmd, int(pull.Refused), err) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := p.parse(cmd, args); err != nil {
			return exit(cmd, int(pull.Refused), err)
		}
		if p.config != "" {
			credentials, err := p.borrowCredentials()
			if err != nil {
				return exit(cmd, int(pull.Refused), fmt.Errorf("--config: %w", err))
			}
			defer credentials.Close()
		}
		// The heap is mostly records' keys. They hold no pointers, so collecting often is cheap.
		debug.SetGCPercent(30)
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		manifest, ending, err := p.Run(ctx)
		if err == nil && p.json {
			err = status.WriteJSON(cmd.OutOrStdout(), manifest)
		}
		return exit(cmd, int(ending), err)
	}
}

// borrowCredentials makes the run send as the Caddyfile's directive for its URL would.
func (p *pullFlags) borrowCredentials() (*caddymodule.Credentials, error) {
	u, err := url.Parse(p.URL)
	if err != nil {
		return nil, errors.New("the URL is malformed")
	}
	credentials, err := openCredentials(p.config)
	if err != nil {
		return nil, err
	}
	loan, err := credentials.For(u)
	if err != nil {
		credentials.Close()
		return nil, err
	}
	p.Lend, p.Transport, p.Profile = loan.Lend, loan.Transport, cmp.Or(p.Profile, loan.Profile)
	return credentials, nil
}

// parse completes the command from the flags that are not its own fields.
func (p *pullFlags) parse(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("give one URL, as in: quotagate pull https://api.provider.example/v1/payruns --out run.jsonl")
	}
	p.URL, p.Progress, p.Transport = args[0], cmd.ErrOrStderr(), http.DefaultTransport.(*http.Transport).Clone()
	if cmd.Flags().Changed("first-page") {
		p.Pages.FirstPage = &p.firstPage
	}
	var err error
	if name, isFile := strings.CutPrefix(p.data, "@"); isFile {
		if p.Data, err = textfile.ReadFile(name); err != nil {
			return fmt.Errorf("--data: %w", err)
		}
	} else if cmd.Flags().Changed("data") {
		p.Data = []byte(p.data)
	}
	if p.contract != "" {
		contract, err := check.LoadContract(p.contract)
		if p.Contract = &contract; err != nil {
			return fmt.Errorf("--validate: %w", err)
		}
	}
	if p.CSV, err = p.csv.options(); err != nil {
		return err
	}
	if p.DataDir = cmp.Or(p.DataDir, caddymodule.DefaultDataDir()); p.DataDir == "off" {
		p.DataDir = ""
	}
	p.StrictHeadroom = cmd.Flags().Changed("headroom")
	return cmp.Or(p.parseQuota(), p.parseTimes())
}

func (p *pullFlags) parseQuota() error {
	limits, err := parseLimits(p.limits)
	if err != nil {
		return err
	}
	for _, l := range limits {
		p.Limits = append(p.Limits, l.Rate)
	}
	var headroom caddymodule.Percent
	if err := headroom.UnmarshalText([]byte(p.headroom)); err != nil {
		return fmt.Errorf("--headroom: %w", err)
	}
	if p.Headroom = float64(headroom) / 100; p.Headroom >= 1 {
		return errors.New("--headroom must be under 100%, or nothing could be sent")
	}
	return nil
}

func (p *pullFlags) parseTimes() (err error) {
	if p.MaxAge, err = parseDuration("--max-age", p.maxAge); err != nil {
		return err
	}
	if p.MaxWait, err = parseDuration("--max-wait", p.maxWait); err != nil {
		return err
	}
	if p.timeout != "" {
		if p.Timeout, err = parseDuration("--timeout", p.timeout); err != nil || p.Timeout == 0 {
			return cmp.Or(err, errors.New("--timeout must be more than 0"))
		}
	}
	if p.Cutoff, err = parseMoment("--cutoff", p.cutoff); err != nil {
		return err
	}
	if p.Since, err = time.Parse(time.DateOnly, p.since); err != nil {
		p.Since, err = parseMoment("--since", p.since)
	}
	return err
}

// parseMoment returns the zero time for no text.
func parseMoment(flag, text string) (time.Time, error) {
	moment, err := time.Parse(time.RFC3339, text)
	if err != nil && text != "" {
		return moment, fmt.Errorf("%s: %q is not a time with its zone, such as 2026-12-31T17:00:00-08:00", flag, text)
	}
	return moment, nil
}
