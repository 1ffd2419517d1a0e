package pake

import (
	"errors"

	"github.com/bytemare/opaque"
)

// Client is the end that knows the secret, during one exchange.
type Client struct{ session *opaque.Client }

// Start opens an exchange. The binding is a value that only the two ends of
// one TLS session share, from its exporter.
func Start(secret string, binding []byte) (client *Client, first []byte, err error) {
	if err := checkSecret(secret); err != nil {
		return nil, nil, err
	}
	if err := checkBinding(binding); err != nil {
		return nil, nil, err
	}
	session, err := suite(binding).Client()
	if err != nil {
		return nil, nil, err
	}
	ke1, err := session.GenerateKE1([]byte(secret))
	if err != nil {
		return nil, nil, err
	}
	return &Client{session}, ke1.Serialize(), nil
}

// Finish succeeds only if the server holds a verifier of the secret and has
// the same binding. It can be called once.
func (c *Client) Finish(second []byte) (third []byte, err error) {
	session := c.session
	if session == nil {
		return nil, errFinished
	}
	c.session = nil
	defer session.ClearState()
	ke2, err := session.Deserialize.KE2(second)
	if err != nil {
		return nil, malformed("second")
	}
	ke3, _, _, err := session.GenerateKE3(ke2, nil, nil, stretching())
	if errors.Is(err, opaque.ErrAuthentication) {
		return nil, ErrMismatch
	} else if err != nil {
		return nil, malformed("second")
	}
	return ke3.Serialize(), nil
}
