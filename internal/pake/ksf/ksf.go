// Package ksf takes the place of the module of this name, by which the OPAQUE library calls a key-stretching function, and
// which does not compile for 32-bit processors. It offers only Argon2id, and like the original leaves that to x/crypto.
package ksf

import (
	"errors"
	"math"

	"golang.org/x/crypto/argon2"
)

// Identifier names a function.
type Identifier byte

// Argon2id takes as parameters its passes, its memory in KiB, and its lanes.
const Argon2id Identifier = 1

// Available reports whether this package has the function.
func (i Identifier) Available() bool { return i == Argon2id }

// DefaultParameters are none, since the protocol fixes them.
func (Identifier) DefaultParameters() []uint64 { return nil }

// VerifyParameters refuses those that Argon2id cannot take.
func (Identifier) VerifyParameters(parameters ...uint64) error {
	if len(parameters) != 3 || min(parameters[0], parameters[1], parameters[2]) == 0 || max(parameters[0], parameters[1]) > math.MaxUint32 || parameters[2] > math.MaxUint8 {
		return errors.New("the parameters do not fit Argon2id")
	}
	return nil
}

// Harden stretches the password.
func (i Identifier) Harden(password, salt []byte, length int, parameters ...uint64) ([]byte, error) {
	if err := i.VerifyParameters(parameters...); err != nil {
		return nil, err
	}
	return i.UnsafeHarden(password, salt, length, parameters...), nil
}

// UnsafeHarden is Harden for parameters that have been verified.
func (Identifier) UnsafeHarden(password, salt []byte, length int, parameters ...uint64) []byte {
	return argon2.IDKey(password, salt, uint32(parameters[0]), uint32(parameters[1]), uint8(parameters[2]), uint32(length))
}
