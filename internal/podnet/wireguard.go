package podnet

import (
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"path/filepath"

	"muster/internal/pki"
	"muster/internal/state"
)

const wireGuardKeySize = 32

// wireGuardKey is derived from the node's key, so that its file is a cache like the certificates.
func wireGuardKey(node pki.Key) *ecdh.PrivateKey {
	// None of these can fail with a P-256 key and these sizes.
	secret, _ := node.Bytes()
	derived, _ := hkdf.Key(sha256.New, secret, nil, "muster wireguard 1", wireGuardKeySize)
	key, _ := ecdh.X25519().NewPrivateKey(derived)
	return key
}

// WireGuardPublicKey is what the peers must know of the node that has this key.
func WireGuardPublicKey(node pki.Key) string {
	return base64.StdEncoding.EncodeToString(wireGuardKey(node).PublicKey().Bytes())
}

func isWireGuardKey(text string) bool {
	key, err := base64.StdEncoding.DecodeString(text)
	return err == nil && len(key) == wireGuardKeySize && base64.StdEncoding.EncodeToString(key) == text
}

func (n Network) wireGuardKeyFile() string { return filepath.Join(n.Paths.Certs(), "wireguard.key") }

func (n Network) writeWireGuardKey() error {
	return state.WriteFile(n.wireGuardKeyFile(), []byte(base64.StdEncoding.EncodeToString(wireGuardKey(n.NodeKey).Bytes())))
}
