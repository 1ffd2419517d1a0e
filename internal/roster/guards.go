package roster

import "cmp"

// The values of Guards.Audit that keep a log.
const (
	AuditMetadata = "metadata"
	AuditRequest  = "request"
)

// Guards are the settings that every server's API server must enforce alike. In what a user gave, an empty one says nothing, and "none" turns it off.
type Guards struct {
	Audit       string `json:"audit,omitempty"`
	PodSecurity string `json:"podSecurity,omitempty"`
	// OIDC is the API server's flags of that name, as KEY=VALUE,…, and OIDCAuthority the provider's, in PEM.
	OIDC          string `json:"oidc,omitempty"`
	OIDCAuthority string `json:"oidcAuthority,omitempty"`
}

// HasOIDC reports whether a provider's tokens are taken.
func (g Guards) HasOIDC() bool { return g.OIDC != "" && g.OIDC != "none" }

// EnforcesPodSecurity reports whether any pod is refused by default.
func (g Guards) EnforcesPodSecurity() bool {
	return g.PodSecurity == "baseline" || g.PodSecurity == "restricted"
}

func (g Guards) adjusted(given Guards) Guards {
	g.Audit, g.PodSecurity = cmp.Or(given.Audit, g.Audit), cmp.Or(given.PodSecurity, g.PodSecurity)
	if given.OIDC != "" {
		g.OIDC, g.OIDCAuthority = given.OIDC, given.OIDCAuthority
	}
	return g
}
