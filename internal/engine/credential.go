package engine

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/quotagate/quotagate/internal/digest"
	"github.com/quotagate/quotagate/internal/gate"
	"github.com/quotagate/quotagate/internal/oauth"
	"github.com/quotagate/quotagate/internal/problem"
	"github.com/quotagate/quotagate/internal/telemetry/status"
)

// OAuth says that the gate holds the provider's credentials.
type OAuth struct {
	Client oauth.Client
	// Per is the placeholder that names a request's company, or empty.
	Per string
	// Digest stands for the options that say whose the grants are. It holds no token.
	Digest string
}

var (
	errNoCompany = &problem.Problem{
		Status: http.StatusBadRequest, Reason: "company_missing", ProxyError: problem.RequestError,
		Detail: fmt.Sprintf("The request was not sent: it names no company, in up to %d bytes, where the per option of oauth2 looks for one.", oauth.MaxCompany),
	}
	errTrace = problem.Denied(http.StatusMethodNotAllowed, "method_not_allowed", "the answer to a TRACE would show the gate's token.")
)

// OpenGrants gives h the grants in s, if it holds credentials. It fails if s could lose them.
// Secrets and assumeDurable are as in a [Deployment].
func (h *Handler) OpenGrants(s *Storage, secrets []string, assumeDurable bool) error {
	o := h.config.OAuth
	if o == nil {
		return nil
	}
	vault, err := s.vault()
	if err != nil {
		return err
	}
	log := h.provider.Log
	h.keeper = oauth.NewKeeper(o.Client, oauth.Options{
		Vault: vault, Secrets: secrets, AssumeDurable: assumeDurable, Log: log,
		Show: func(company string) string { return cmp.Or(labelOf(company, o.Per).Text, log.Alias(company)) },
	})
	return h.keeper.Check(context.Background())
}

// Keeper is nil unless h holds credentials, and has opened its grants.
func (h *Handler) Keeper() *oauth.Keeper { return h.keeper }

// company names the request's grant. It is empty if the handler has at most one.
func (c *call) company() string {
	if o := c.handler.config.OAuth; o != nil && o.Per != "" {
		return c.values.ReplaceAll(o.Per, "")
	}
	return ""
}

// checkCredential refuses a request that cannot be given a token.
func (c *call) checkCredential() error {
	switch o, company := c.handler.config.OAuth, c.company(); {
	case o == nil:
		return nil
	case c.received.Method == http.MethodTrace:
		return errTrace
	case o.Per != "" && (company == "" || len(company) > oauth.MaxCompany):
		return errNoCompany
	}
	return nil
}

// grantID is empty unless the gate holds credentials.
func (c *call) grantID() string {
	if o := c.handler.config.OAuth; o != nil {
		return digest.Of(o.Digest, c.company())
	}
	return ""
}

// nameGrant puts the grant's id in the place of a request's credential, until an attempt puts
// the token there. So the scope, the cache and all else that tells credentials apart follow the
// grant, whatever its token is.
func (c *call) nameGrant(out *http.Request) {
	if id := c.grantID(); id != "" {
		out.Header.Set("Authorization", "Grant "+id)
	}
}

// authorize gives r the credential that the gate holds for it, if any.
func (c *call) authorize(r *gate.Request) {
	if keeper := c.handler.keeper; keeper != nil {
		c.nameGrant(r.HTTP)
		r.Credential = keeper.Grant(c.company())
	}
}

// Lend gives r, which another engine will send, the headers and the credential that h would.
// received is the same request as if it had come to h's host.
func (h *Handler) Lend(r *gate.Request, received *http.Request) error {
	c := h.newCall(received)
	c.body = gate.BodyOf(r.HTTP)
	if err := c.checkCredential(); err != nil {
		return err
	}
	r.HTTP = r.HTTP.Clone(c.received.Context())
	h.config.Host.EditHeaders(r.HTTP)
	c.authorize(r)
	r.BeforeSend = h.config.RereadHeaders
	return nil
}

// grantStatus is nil unless some handler holds credentials.
func (p *Provider) grantStatus() *status.Grants {
	var all []status.Grant
	keepers := p.Keepers()
	for _, k := range keepers {
		all = append(all, k.Status()...)
	}
	if keepers == nil {
		return nil
	}
	return status.GrantsOf(all)
}

// Keepers returns those of the running handlers, one for each set of grants.
func (p *Provider) Keepers() (keepers []*oauth.Keeper) {
	seen := map[string]bool{}
	for _, m := range p.running.Load().Mounts {
		if h := m.Handler; h.keeper != nil && !seen[h.keeper.ID()] {
			seen[h.keeper.ID()] = true
			keepers = append(keepers, h.keeper)
		}
	}
	return keepers
}

// keepGrants runs the keepers of the running deployment, and stops those of the one before.
func (p *Provider) keepGrants() {
	p.stopKeepers()
	ctx, cancel := context.WithCancel(context.Background())
	p.stopKeepers = cancel
	for _, k := range p.Keepers() {
		go k.Run(ctx)
	}
}
