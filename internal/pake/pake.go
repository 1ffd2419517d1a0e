// Package pake lets two machines prove to each other that they know one shared
// secret, by OPAQUE (RFC 9807). An impostor at either end can test one guess
// for each exchange, and learns nothing to guess against offline.
//
//	client: Start    ── first ──▶  server: Respond
//	client: Finish   ◀─ second ──
//	                 ── third ──▶  server: Finish
//
// A client that gets ErrMismatch sends no third message, and has already
// tested its guess. So a server must count an attempt at Respond.
package pake

import (
	"crypto"
	"errors"
	"fmt"

	"github.com/bytemare/ksf"
	"github.com/bytemare/opaque"

	"muster/internal/finding"
)

// Limits on the inputs, in bytes. Each message has one fixed length.
const (
	MaxSecret  = 4096
	MaxBinding = 256
)

// ErrMismatch says that the two ends have different secrets or bindings.
var ErrMismatch = errors.New("the shared secret or the TLS session differs between the two ends")

var errFinished = errors.New("the exchange has already finished")

// credentialID names the one record that a verifier holds.
const credentialID = "muster shared secret"

// suite spells out what the library has as defaults. It is part of the wire
// protocol and of every stored verifier, as stretching is: neither may change.
func suite(binding []byte) *opaque.Configuration {
	return &opaque.Configuration{
		OPRF: opaque.RistrettoSha512, AKE: opaque.RistrettoSha512,
		KDF: crypto.SHA512, MAC: crypto.SHA512, Hash: crypto.SHA512,
		KSF: ksf.Argon2id,
		// Both ends' MACs cover the context, so a relay between two TLS
		// sessions makes them fail.
		Context: append([]byte("muster pake 1\x00"), binding...),
	}
}

// stretching is Argon2id with two passes over 19 MiB in one lane. The library's
// three passes over 64 MiB are too much for a small board. The salt is fixed,
// as in the RFC: the input is already keyed by the verifier's OPRF seed.
func stretching() *opaque.ClientOptions {
	return &opaque.ClientOptions{KSFParameters: []uint64{2, 19 << 10, 1}, KSFSalt: make([]byte, 16), KSFLength: 64}
}

func checkSecret(secret string) error {
	if secret == "" || len(secret) > MaxSecret {
		return finding.New(finding.TokenMalformed, "a shared secret must have between 1 and %d bytes", MaxSecret).
			WithFix("choose a secret of that length")
	}
	return nil
}

func checkBinding(binding []byte) error {
	if len(binding) == 0 || len(binding) > MaxBinding {
		return fmt.Errorf("a channel binding must have between 1 and %d bytes, not %d", MaxBinding, len(binding))
	}
	return nil
}

func malformed(which string) error {
	return finding.New(finding.ProtocolError, "the %s message of the shared-secret exchange is not well formed", which)
}
