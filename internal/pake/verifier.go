package pake

import (
	"encoding/json"
	"sync"

	"github.com/bytemare/opaque"
	"github.com/bytemare/opaque/message"

	"muster/internal/finding"
)

const (
	verifierVersion = 1
	maxVerifier     = 4096
)

// stored is a verifier. Its fields are in the encodings of RFC 9807 rather
// than the library's own, which may change.
type stored struct {
	Version    int    `json:"version"`
	PrivateKey []byte `json:"privateKey"`
	OPRFSeed   []byte `json:"oprfSeed"`
	Record     []byte `json:"record"`
}

// Register returns all that a server needs to check the secret. The verifier
// does not contain the secret, but guard it like a key: its holder can pose as
// the server, and can guess offline.
func Register(secret string) (verifier []byte, err error) {
	if err := checkSecret(secret); err != nil {
		return nil, err
	}
	keys := newKeys()
	client, err := suite(nil).Client()
	if err != nil {
		return nil, err
	}
	defer client.ClearState()
	server, err := newSession(keys, nil)
	if err != nil {
		return nil, err
	}
	request, err := client.RegistrationInit([]byte(secret))
	if err != nil {
		return nil, err
	}
	response, err := server.RegistrationResponse(request, []byte(credentialID), nil)
	if err != nil {
		return nil, err
	}
	record, _, err := client.RegistrationFinalize(response, nil, nil, stretching())
	if err != nil {
		return nil, err
	}
	return encode(keys, record)
}

// Matches reports whether the verifier was made from the secret. It stretches
// the secret, so it is for local input and not for the network's.
func Matches(verifier []byte, secret string) bool {
	binding := []byte("local")
	client, first, err := Start(secret, binding)
	if err != nil {
		return false
	}
	server, second, err := Respond(verifier, binding, first)
	if err != nil {
		return false
	}
	third, err := client.Finish(second)
	return err == nil && server.Finish(third) == nil
}

// decoy is a verifier of no secret. It is made once, because a real one
// evaluates a repeated first message the same way each time.
var decoy = sync.OnceValues(func() ([]byte, error) {
	fake, err := suite(nil).GetFakeRecord([]byte(credentialID))
	if err != nil {
		return nil, err
	}
	return encode(newKeys(), fake.RegistrationRecord)
})

func newKeys() *opaque.ServerKeyMaterial {
	private, public := suite(nil).KeyGen()
	return &opaque.ServerKeyMaterial{PrivateKey: private, PublicKeyBytes: public.Encode(), OPRFGlobalSeed: suite(nil).GenerateOPRFSeed()}
}

func newSession(keys *opaque.ServerKeyMaterial, binding []byte) (*opaque.Server, error) {
	session, err := suite(binding).Server()
	if err != nil {
		return nil, err
	}
	return session, session.SetKeyMaterial(keys)
}

func encode(keys *opaque.ServerKeyMaterial, record *message.RegistrationRecord) ([]byte, error) {
	return json.Marshal(stored{verifierVersion, keys.PrivateKey.Encode(), keys.OPRFGlobalSeed, record.Serialize()})
}

// open drops the decoders' errors, which could quote key material.
func open(verifier, binding []byte) (*opaque.Server, *opaque.ClientRecord, error) {
	damaged := finding.New(finding.StateDamaged, "the stored verifier of the shared secret cannot be read").
		WithFix("join with a generated token, which does not need it")
	var s stored
	if len(verifier) > maxVerifier || json.Unmarshal(verifier, &s) != nil {
		return nil, nil, damaged
	}
	if s.Version > verifierVersion {
		return nil, nil, finding.New(finding.VersionSkew, "the verifier of the shared secret has format %d, and this Muster reads up to %d", s.Version, verifierVersion).
			WithFix("upgrade this server")
	}
	config := suite(nil)
	decoder, err := config.Deserializer()
	if err != nil {
		return nil, nil, err
	}
	private, keyErr := decoder.DecodePrivateKey(s.PrivateKey)
	record, recordErr := decoder.RegistrationRecord(s.Record)
	if s.Version != verifierVersion || keyErr != nil || recordErr != nil || len(s.OPRFSeed) != config.Hash.Size() {
		return nil, nil, damaged
	}
	public := config.AKE.Group().Base().Multiply(private)
	session, err := newSession(&opaque.ServerKeyMaterial{PrivateKey: private, PublicKeyBytes: public.Encode(), OPRFGlobalSeed: s.OPRFSeed}, binding)
	if err != nil {
		return nil, nil, damaged
	}
	return session, &opaque.ClientRecord{RegistrationRecord: record, CredentialIdentifier: []byte(credentialID)}, nil
}
