package oauth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/quotagate/quotagate/internal/digest"
	"github.com/quotagate/quotagate/internal/provider/dialect"
	"github.com/quotagate/quotagate/internal/provider/profile"
)

// issuerTimeout is long, since an answer that is given up may hold the only refresh token.
const issuerTimeout = time.Minute

// maxRetryAfter bounds the wait that an issuer asks for, since that is stored with the grant.
const maxRetryAfter = 24 * time.Hour

// A Client is an application, as its issuer knows it, and the kind of grant that it has.
type Client struct {
	TokenURL *url.URL
	// Secret is empty for a public client, or one that has only a certificate.
	ID, Secret string
	Style      profile.AuthStyle
	// Scopes are asked for with client credentials. A refresh keeps those that were granted.
	Scopes []string
	// Transport must not send a request twice.
	Transport http.RoundTripper

	// RefreshToken starts the client's only grant. PerCompany says that it has one for each
	// company instead, from [Keeper.Set]. With neither, it uses client credentials.
	RefreshToken string
	PerCompany   bool
}

// ParseTokenURL returns the URL of a token endpoint. One that is only a path is at origin. The
// error does not quote the text, whose query may hold a secret.
func ParseTokenURL(text, origin string) (*url.URL, error) {
	base, _ := url.Parse(origin) // it is an upstream's
	u, err := base.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil || text[0] != '/' && !hasScheme.MatchString(text) {
		return nil, errors.New("token_url must be like https://id.provider.example/token, or a path at the provider")
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); u.Scheme != "https" && !ip.IsLoopback() && u.Hostname() != "localhost" {
		return nil, errors.New("token_url must start with https://, unless it is on this machine, since it gets the client's secret")
	}
	return u, nil
}

var hasScheme = regexp.MustCompile(`^https?://`)

// Rotates reports whether the client has refresh tokens, which only a durable store can keep.
func (c *Client) Rotates() bool { return c.RefreshToken != "" || c.PerCompany }

// fingerprint changes when the user corrects something that an issuer may have refused.
func (c *Client) fingerprint() string {
	return digest.Of(append([]string{c.TokenURL.String(), c.ID, c.Secret, string(c.Style)}, c.Scopes...)...)
}

// issued is what an issuer gives. Any of its fields may be zero.
type issued struct {
	access, refresh string
	// lifetime is the access token's, and idleLifetime that of an unused refresh token.
	lifetime, idleLifetime time.Duration
}

// A denial is why an issuer gave no token.
type denial struct {
	cause      Cause
	detail     string
	retryAfter time.Duration
}

// fetch asks the issuer once: for client credentials if refreshToken is empty. It may return
// a refresh token together with a denial.
func (c *Client) fetch(ctx context.Context, refreshToken string) (issued, *denial) {
	ctx, cancel := context.WithTimeout(ctx, issuerTimeout)
	defer cancel()
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: c.Transport, CheckRedirect: noRedirect})
	// The library is never left to detect the style, which it does by sending a request twice.
	style := oauth2.AuthStyleInHeader
	if c.Style == profile.AuthInBody || c.Secret == "" {
		style = oauth2.AuthStyleInParams
	}

	var source oauth2.TokenSource
	if refreshToken == "" {
		source = (&clientcredentials.Config{ClientID: c.ID, ClientSecret: c.Secret, TokenURL: c.TokenURL.String(), Scopes: c.Scopes, AuthStyle: style}).TokenSource(ctx)
	} else {
		config := oauth2.Config{ClientID: c.ID, ClientSecret: c.Secret, Endpoint: oauth2.Endpoint{TokenURL: c.TokenURL.String(), AuthStyle: style}}
		source = config.TokenSource(ctx, &oauth2.Token{RefreshToken: refreshToken})
	}
	token, err := source.Token()
	if err != nil {
		return issued{}, denialOf(err)
	}
	if !httpguts.ValidHeaderFieldValue(token.AccessToken) {
		return issued{refresh: token.RefreshToken}, &denial{cause: Unavailable, detail: "the issuer's access token does not fit in a header"}
	}
	got := issued{access: token.AccessToken, refresh: token.RefreshToken, idleLifetime: idleLifetimeOf(token)}
	if !token.Expiry.IsZero() {
		got.lifetime = max(0, time.Until(token.Expiry))
	}
	return got, nil
}

// idleLifetimeOf reads the fields of Microsoft and GitHub, of Intuit, and of Keycloak.
func idleLifetimeOf(token *oauth2.Token) time.Duration {
	for _, name := range []string{"refresh_token_expires_in", "x_refresh_token_expires_in", "refresh_expires_in"} {
		if seconds, err := strconv.ParseFloat(fmt.Sprint(token.Extra(name)), 64); err == nil && seconds > 0 {
			return time.Duration(min(seconds, (2*keepAliveEvery).Seconds()) * float64(time.Second))
		}
	}
	return 0
}

// errorCode matches those of RFC 6749. Anything else in an answer may quote the request.
var errorCode = regexp.MustCompile(`^(invalid|unauthorized|unsupported|access|temporarily|server|bad)_[a-z_]{1,20}$`)

func denialOf(err error) *denial {
	if unreached, ok := errors.AsType[*url.Error](err); ok {
		return &denial{cause: Unavailable, detail: "the issuer did not answer (" + describeTransportError(unreached.Err) + ")"}
	}
	refused, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return &denial{cause: Unavailable, detail: "the issuer's answer holds no token"}
	}
	status := refused.Response.StatusCode
	d := &denial{cause: Refused, detail: "the issuer answered " + strconv.Itoa(status)}
	if errorCode.MatchString(refused.ErrorCode) {
		d.detail += " " + refused.ErrorCode
	}
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout,
		refused.ErrorCode == "temporarily_unavailable":
		d.cause, d.retryAfter = Unavailable, min(dialect.RetryAfter(refused.Response.Header), maxRetryAfter)
	case refused.ErrorCode == "invalid_grant", refused.ErrorCode == "bad_refresh_token": // the second is GitHub's
		d.cause = Invalid
	case status/100 == 3:
		d.detail += ", and redirects are not followed"
	}
	return d
}

// describeTransportError keeps the errors of the network and of TLS. Others may quote the
// issuer's bytes, or an egress proxy's URL.
func describeTransportError(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Error()
	} else if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted.Error()
	} else if errors.Is(err, context.DeadlineExceeded) {
		return "timed out"
	}
	return "the connection was lost"
}
