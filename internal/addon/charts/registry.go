package charts

import (
	"os"

	"muster/internal/finding"
	"muster/internal/registries"
)

// addRegistry takes over what the server's registries.yaml says about a host.
func (r *request) addRegistry(settings func() (registries.Config, error), host string) error {
	config, err := settings()
	if err != nil {
		// Its sound entries still count, and this chart may need none.
		r.doubt = " (note that " + finding.From(err).Summary + ")"
	}
	s, access := &r.Source, config.Access(host)
	s.Username, s.Password, s.IdentityToken = access.Username, access.Password, access.IdentityToken
	s.InsecureSkipVerify, s.PlainHTTP = access.InsecureSkipVerify, access.PlainHTTP
	for into, path := range map[*string]string{&s.Authorities: access.CAFile, &s.Certificate: access.CertFile, &s.Key: access.KeyFile} {
		if path != "" {
			text, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			*into = string(text)
		}
	}
	return nil
}
