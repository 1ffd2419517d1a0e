package contract

// Route is one source of images that containerd reaches through the forwarder.
// The file has each under a key that changes with it.
type Route struct {
	URL      string    `json:"url"`
	Mirror   bool      `json:"mirror"`
	Rewrites []Rewrite `json:"rewrites,omitempty"`
	Auth     Auth      `json:"auth,omitzero"`
	TLS      TLS       `json:"tls,omitzero"`
	// Prefix is the start of the paths that the forwarder is asked for.
	Prefix string `json:"prefix"`
}

// Rewrite gives repositories the names that a mirror has for them. It is stored, with the last good registries.yaml.
type Rewrite struct {
	Pattern     string `json:"pattern"`
	Replacement string `json:"replacement"`
}

// Auth is a user and a password, an OAuth refresh token, or nothing. It is stored as Rewrite is.
type Auth struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identityToken,omitempty"`
}

// TLS is whom to trust, and whom to be. It is stored as Rewrite is.
type TLS struct {
	CA                 PEM  `json:"ca,omitzero"`
	Cert               PEM  `json:"cert,omitzero"`
	Key                PEM  `json:"key,omitzero"`
	InsecureSkipVerify bool `json:"insecureSkipVerify,omitempty"`
}

// PEM is a file as it was read, so that good settings outlast its loss. In a Route it has only the path of a copy.
type PEM struct {
	Path string `json:"path"`
	Text string `json:"text"`
}
