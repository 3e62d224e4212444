package engine

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/quotagate/quotagate/internal/jobs"
	"github.com/quotagate/quotagate/internal/provider/profile"
	"github.com/quotagate/quotagate/internal/telemetry/eventlog"
)

// This file decides which tenants and scopes an operator sees by name. The rest are hashed.

var credentialWords = []string{"auth", "key", "token", "secret", "passw", "pwd", "cookie", "session", "credential", "bearer", "jwt", "signature"}

// mayHoldCredential judges a placeholder or a header by its name.
func mayHoldCredential(source string) bool {
	source = strings.ToLower(source)
	return slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(source, word) })
}

// companySource matches a placeholder or a header that plainly names a company. A scope is
// often a credential, so it is shown only if it comes from such a one.
var companySource = regexp.MustCompile(`(?i)(company|tenant|realm|org|organi[sz]ation|employer|customer|business)[-_.]?(id|uuid|name|code)?}?$`)

// maxName is the longest name that is shown. A longer one is likely a token.
const maxName = 100

var tooLong = fmt.Sprintf("it is over %d characters", maxName)

// labelOf is that of a name which a placeholder gave.
func labelOf(name, placeholder string) eventlog.Label {
	switch {
	case len(name) > maxName:
		return eventlog.Label{Hashed: tooLong}
	case name != "" && mayHoldCredential(placeholder):
		return eventlog.Label{Hashed: "its placeholder may give a credential"}
	}
	return eventlog.Label{Text: name}
}

func tenantOf(name, placeholder string) jobs.Tenant {
	return jobs.Tenant{Name: name, Secret: labelOf(name, placeholder).Hashed != ""}
}

// namesCompany reports whether a scope that is read from these placeholders or headers may be shown.
func namesCompany(sources []string) bool {
	for _, source := range sources {
		if !companySource.MatchString(source) || mayHoldCredential(source) {
			return false
		}
	}
	return true
}

// showsOption is namesCompany for an option's placeholders. Text with none may be anything.
func showsOption(text string) bool {
	placeholders := Placeholder.FindAllString(text, -1)
	return len(placeholders) > 0 && namesCompany(placeholders)
}

// scopeLabel is that of the scope of a request, which is as the provider will get it. It is
// zero for a client's own credential.
func (c *call) scopeLabel(sent *http.Request) eventlog.Label {
	table := c.ruledBy.routes
	switch option := c.settings.Scope; {
	case len(option) == 1 && option[0] == profile.SharedScope:
		return eventlog.Label{Text: profile.SharedScope}
	case len(option) > 0 && table.showsScope[c.route.Name]:
		return labelOf(strings.TrimSpace(c.values.ReplaceAll(strings.Join(option, " "), "")), "")
	case len(option) > 0:
		return eventlog.Label{}
	}
	if parts := table.profile.ScopeOf(sent); parts != nil && table.showsProfileScope {
		return labelOf(strings.Join(parts, " "), "")
	} else if company := c.company(); parts == nil && company != "" {
		return labelOf(company, c.handler.config.OAuth.Per)
	}
	return eventlog.Label{}
}

// labelScope lets logs and status call a request's scope by its name.
func (c *call) labelScope(sent *http.Request) {
	if label := c.scopeLabel(sent); label != (eventlog.Label{}) {
		c.handler.provider.Log.SetLabel(c.rules.ScopeOf(sent), label)
	}
}
