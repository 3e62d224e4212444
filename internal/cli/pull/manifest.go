package pull

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/quotagate/quotagate/internal/cli/check"
	"github.com/quotagate/quotagate/internal/durable"
	"github.com/quotagate/quotagate/internal/telemetry/status"
	"github.com/quotagate/quotagate/validate"
)

const manifestFormat = 1

// The formats of the output.
const (
	formatLines = "jsonl"
	formatCSV   = "csv"
)

// A Manifest describes a complete run. Fields may be added, but not changed.
type Manifest struct {
	Format   int       `json:"format"`
	RunID    string    `json:"run_id"`
	URL      string    `json:"url"`
	Request  string    `json:"request"`
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished"`
	Status   Status    `json:"exit_status"`

	File       string `json:"file"`
	FileFormat string `json:"file_format"`
	SHA256     string `json:"sha256"`
	// KeptAs names the copy of the file that no later run replaces. A run with
	// {since} has one.
	KeptAs    string    `json:"kept_as,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	NextSince time.Time `json:"next_since,omitzero"`

	// Parents is nil without --for-each.
	Parents *int `json:"parents,omitempty"`
	// Readings is how often the listing was read; of several, the most.
	Readings int `json:"readings,omitempty"`

	Pages   int64 `json:"pages"`
	Records int64 `json:"records"`
	// ProviderTotal is nil if the provider gave no count of records.
	ProviderTotal *int64           `json:"provider_total"`
	Duplicates    int64            `json:"duplicates"`
	Rejects       int64            `json:"rejects"`
	RejectReasons map[Reason]int64 `json:"reject_reasons"`
	RejectsFile   string           `json:"rejects_file,omitempty"`
	// Totals are of the records in the file, by field.
	Totals map[string]string `json:"totals"`

	Sources  Sources   `json:"sources"`
	Fallback *Fallback `json:"fallback"`
}

// Sources counts the records in the file by where they came from.
type Sources struct {
	Provider int64 `json:"provider"`
	Fallback int64 `json:"fallback"`
}

// A Fallback describes the export from which a run was completed.
type Fallback struct {
	File   string `json:"file"`
	SHA256 string `json:"sha256"`
	Reason string `json:"reason"`
	// FirstRecord counts from 1. Those before it are the provider's.
	FirstRecord int64 `json:"first_record"`
	// Matched counts the rows that agree with a record that was fetched.
	Matched int64 `json:"matched"`
}

// buildManifest flushes the output, converts it to CSV if that was asked for, and
// describes it.
func (e *extraction) buildManifest(ctx context.Context, used *Fallback) (m *Manifest, err error) {
	s, done := e.state, e.state.Done
	m = &Manifest{
		Format: manifestFormat, RunID: s.RunID, URL: s.URL, Request: s.Request, Started: s.Started,
		File: filepath.Base(e.Out), FileFormat: formatLines, SHA256: e.final.output.mark().SHA256, Readings: done.Readings,
		Pages: done.Pages, Records: done.Output.Lines, Duplicates: done.Duplicates, Rejects: done.Rejects.Lines, RejectReasons: map[Reason]int64{},
		Sources: Sources{Provider: done.Output.Lines}, Fallback: used,
	}
	err = errors.Join(e.final.output.flush(), e.final.rejects.each(func(_ int64, line []byte) error {
		m.RejectReasons[reasonOfReject(line)]++
		return nil
	}))
	if err != nil {
		return nil, err
	}
	if !done.Uncounted {
		m.ProviderTotal = new(done.Total)
	}
	if e.ForEach != "" {
		m.Parents = new(done.Listings)
	}
	if e.template.hasSince {
		if err := e.advanceSince(m, used == nil); err != nil {
			return nil, err
		}
	}
	if m.Rejects > 0 {
		m.Status, m.RejectsFile = Rejects, m.File+rejectsSuffix
	}
	if used != nil {
		m.Sources = Sources{Provider: used.FirstRecord - 1, Fallback: m.Records - used.FirstRecord + 1}
		m.Status = FellBack
		if m.Rejects > 0 {
			m.Status = FellBackAndRejects
		}
	}
	m.Totals, err = sumAmounts(ctx, e.final.output, e.Contract)
	if err == nil && e.csv {
		m.FileFormat = formatCSV
		m.SHA256, err = writeCSV(ctx, e.dir.path(csvFile), e.final.output, e.Contract, e.ForEach != "")
	}
	m.Finished = time.Now().UTC().Truncate(time.Second)
	return m, err
}

// keptName puts a run's start and the beginning of its id before a file's extension.
func keptName(file string, s runState) string {
	extension := filepath.Ext(file)
	return fmt.Sprintf("%s.%s-%.6s%s", strings.TrimSuffix(file, extension), s.Started.Format("20060102T150405Z"), s.RunID, extension)
}

func (m Manifest) ofKeptCopy() *Manifest {
	m.File = m.KeptAs
	if m.RejectsFile != "" {
		m.RejectsFile = m.File + rejectsSuffix
	}
	return &m
}

// sumAmounts totals the contract's decimals. Without a contract it totals payroll's, if
// every record has them.
func sumAmounts(ctx context.Context, records *spool, contract *validate.Contract) (map[string]string, error) {
	if contract == nil {
		contract = new(validate.Contract)
		for _, f := range validate.Payroll().Fields {
			f.Numbers = true
			if f.Type == validate.Decimal {
				contract.Fields = append(contract.Fields, f)
			}
		}
	}
	checker, err := recordChecker(*contract)
	if err != nil {
		return nil, err
	}
	totals := check.NewTotals(contract.Fields)
	err = records.each(func(_ int64, record []byte) error {
		return checker.Walk(bytes.NewReader(record), func(v validate.Verdict) error {
			if len(v.Faults) > 0 {
				return v.Faults[0]
			}
			totals.Add(v.Amounts)
			return ctx.Err()
		})
	})
	if _, other := errors.AsType[*validate.Fault](err); other {
		return map[string]string{}, nil
	}
	return maps.Collect(totals.All), err
}

func (m *Manifest) write(path string) error {
	var text bytes.Buffer
	if err := status.WriteJSON(&text, m); err != nil {
		return err
	}
	return durable.WriteFile(path, text.Bytes())
}

func (m *Manifest) summary() string {
	text := fmt.Sprintf("%s has %s from %s", m.File, count(m.Records, "record"), count(m.Pages, "page"))
	if m.Parents != nil {
		text += " of " + count(int64(*m.Parents), "parent")
	}
	if m.Fallback != nil {
		text += fmt.Sprintf(" and the fallback, which gave %s of them", humanize.Comma(m.Sources.Fallback))
	}
	if m.Duplicates > 0 {
		text += "; " + count(m.Duplicates, "duplicate") + " left out"
	}
	if m.Rejects > 0 {
		var kinds []string
		for _, reason := range slices.Sorted(maps.Keys(m.RejectReasons)) {
			kinds = append(kinds, humanize.Comma(m.RejectReasons[reason])+" "+string(reason))
		}
		text += fmt.Sprintf("; %s (%s) in %s", count(m.Rejects, "reject"), strings.Join(kinds, ", "), m.RejectsFile)
	}
	if m.RejectReasons[Conflict] > 0 {
		text += "; if the conflicts are distinct records, give a --key that tells them apart"
	}
	if m.KeptAs != "" && m.Parents == nil {
		text += "; they are the changes since " + m.Since.Format(time.RFC3339)
	}
	if m.KeptAs != "" {
		text += "; a copy is kept as " + m.KeptAs
	}
	if len(m.Totals) > 0 {
		text += "; totals are in " + m.File + manifestSuffix
	}
	return text
}

// count returns text such as "1 page" or "1,200 records".
func count(n int64, noun string) string {
	return english.Plural(int(n), noun, "")
}
