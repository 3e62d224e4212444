package paging

import (
	"regexp"
	"strings"
)

// A parameter whose name is two words is a clause in a statement. "query STARTPOSITION" is the
// number after STARTPOSITION in query=select * from Employee STARTPOSITION 1 MAXRESULTS 1000.
func splitClause(name string) (param, keyword string, isClause bool) {
	return strings.Cut(name, " ")
}

// Only the clauses at a statement's end are read, so that a keyword in a quoted value is left alone.
var (
	endingClauses = regexp.MustCompile(`(\s+[A-Za-z]+\s+\d+)*\s*$`)
	oneClause     = regexp.MustCompile(`\s+([A-Za-z]+)\s+(\d+)`)
)

// cutClause returns a statement up to its ending clauses, the number after a keyword among
// those, and the other ones.
func cutClause(statement, keyword string) (start, number, others string) {
	ending := endingClauses.FindStringIndex(statement)[0]
	for _, clause := range oneClause.FindAllStringSubmatch(statement[ending:], -1) {
		if strings.EqualFold(clause[1], keyword) {
			number = clause[2]
		} else {
			others += clause[0]
		}
	}
	return statement[:ending], number, others
}

// withClause sets the number after a keyword, and makes that the first of the ending clauses. A
// walk sets the position last, so it comes before the size, as the statement's grammar requires.
func withClause(statement, keyword, number string) string {
	start, _, others := cutClause(statement, keyword)
	return start + " " + keyword + " " + number + others
}
