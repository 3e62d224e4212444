package paging

import (
	"fmt"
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
	oneClause     = regexp.MustCompile(`([A-Za-z]+)\s+(\d+)`)
)

// findClause returns where the number after a keyword is in a statement. If there is none, both
// are where the ending clauses begin.
func findClause(statement, keyword string) (from, to int) {
	ending := endingClauses.FindStringIndex(statement)[0]
	for _, m := range oneClause.FindAllStringSubmatchIndex(statement[ending:], -1) {
		if strings.EqualFold(statement[ending+m[2]:ending+m[3]], keyword) {
			return ending + m[4], ending + m[5]
		}
	}
	return ending, ending
}

func clauseOf(statement, keyword string) string {
	from, to := findClause(statement, keyword)
	return statement[from:to]
}

// withClause returns the statement with the number after a keyword set. A new clause goes
// before the others, since a position comes before a size.
func withClause(statement, keyword, number string) string {
	from, to := findClause(statement, keyword)
	if from == to {
		number = fmt.Sprintf(" %s %s", keyword, number)
	}
	return statement[:from] + number + statement[to:]
}
