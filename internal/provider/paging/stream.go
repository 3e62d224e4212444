package paging

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/quotagate/quotagate/internal/field"
	"github.com/quotagate/quotagate/internal/textfile"
)

// MaxPart bounds each record of a body that is streamed, and all the rest of it.
const MaxPart = 32_000_000

// ErrPartTooLarge says that a body has more than [MaxPart] outside its records, or
// in one of them.
var ErrPartTooLarge = errors.New("a part of the body is too large")

// Split reads a body of any size, and gives each record to take, which must not keep
// it. It returns the rest, which [Style.Read] reads as a page with no records.
func (s *Style) Split(body io.Reader, take func(record []byte)) (rest []byte, err error) {
	var text bytes.Buffer
	lenient := []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	x := splitter{limit: &io.LimitedReader{R: textfile.NewReader(body, nil), N: MaxPart}, take: take}
	x.in, x.out = jsontext.NewDecoder(x.limit, lenient...), jsontext.NewEncoder(&text, lenient...)
	keys := field.Keys(s.Records)
	x.batch = slices.Equal(keys, []string{batchKey})

	err = x.descend(keys)
	if err == nil {
		_, err = x.in.ReadToken()
		if errors.Is(err, io.EOF) {
			return text.Bytes(), nil
		} else if err == nil {
			return nil, ErrNotPage // a second value follows
		}
	}
	_, malformed := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case x.limit.N == 0:
		return nil, ErrPartTooLarge
	case malformed && !errors.Is(err, io.ErrUnexpectedEOF):
		return nil, ErrNotPage
	}
	return nil, ErrCutOff
}

// A splitter copies JSON from in to out, except for the records.
type splitter struct {
	limit *io.LimitedReader
	in    *jsontext.Decoder
	out   *jsontext.Encoder
	take  func(record []byte)
	// batch says that the records are the responses to a batch request. The first that
	// reports a [Failure] is copied to out, where [Style.Failure] finds it.
	batch bool
}

// descend copies the next value, within which keys lead to the records.
func (x *splitter) descend(keys []string) (err error) {
	kind := x.in.PeekKind()
	if kind != '[' && (kind != '{' || len(keys) == 0) {
		return x.copyValue()
	}
	_, err = x.copyToken()
	for i := 0; err == nil && x.in.PeekKind() != ']' && x.in.PeekKind() != '}'; i++ {
		if len(keys) == 0 {
			err = x.takeRecord()
			continue
		}
		key := strconv.Itoa(i)
		if kind == '{' {
			if key, err = x.copyToken(); err != nil {
				return err
			}
		}
		if key == keys[0] || keys[0] == anyKey {
			err = x.descend(keys[1:])
		} else {
			err = x.copyValue()
		}
	}
	if err == nil {
		_, err = x.copyToken()
	}
	return err
}

func (x *splitter) takeRecord() error {
	record, err := x.in.ReadValue()
	if err != nil {
		return err
	}
	x.limit.N = MaxPart
	if x.batch && failureOfPart(gjson.ParseBytes(record)) != nil {
		x.batch = false
		return x.out.WriteValue(record)
	}
	x.take(record)
	return nil
}

func (x *splitter) copyValue() error {
	value, err := x.in.ReadValue()
	if err != nil {
		return err
	}
	return x.out.WriteValue(value)
}

func (x *splitter) copyToken() (text string, err error) {
	token, err := x.in.ReadToken()
	if err != nil {
		return "", err
	}
	return token.String(), x.out.WriteToken(token)
}
