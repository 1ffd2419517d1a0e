package pake

import "github.com/bytemare/opaque"

// Server is the end that holds the verifier, during one exchange.
type Server struct {
	session   *opaque.Server
	clientMAC []byte
}

// Respond answers a client's first message, at the cost of a few curve
// operations. With no verifier it answers as if it had one of another secret.
func Respond(verifier, binding, first []byte) (server *Server, second []byte, err error) {
	if err := checkBinding(binding); err != nil {
		return nil, nil, err
	}
	if len(verifier) == 0 {
		if verifier, err = decoy(); err != nil {
			return nil, nil, err
		}
	}
	session, record, err := open(verifier, binding)
	if err != nil {
		return nil, nil, err
	}
	ke1, err := session.Deserialize.KE1(first)
	if err != nil {
		return nil, nil, malformed("first")
	}
	ke2, output, err := session.GenerateKE2(ke1, record)
	if err != nil {
		return nil, nil, malformed("first")
	}
	return &Server{session, output.ClientMAC}, ke2.Serialize(), nil
}

// Finish succeeds only if the client knows the secret and has the same
// binding. It can be called once.
func (s *Server) Finish(third []byte) error {
	session := s.session
	if session == nil {
		return errFinished
	}
	s.session = nil
	ke3, err := session.Deserialize.KE3(third)
	if err != nil {
		return malformed("third")
	}
	if session.LoginFinish(ke3, s.clientMAC) != nil {
		return ErrMismatch
	}
	return nil
}
