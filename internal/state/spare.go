package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// spares is a data directory with just a second copy of the key and of the membership, which cannot be made again.
func (p Paths) spares() Paths { return Paths{Data: p.InData("spare")} }

// readOrSpare turns to the second copy of a file that is there and cannot be used. One that is gone may have been meant to go.
func readOrSpare[T any](p Paths, path string, parse func([]byte) (T, error)) (value T, err error) {
	read := func(path string) (none T, _ error) {
		data, err := os.ReadFile(path)
		if err != nil {
			return none, err
		}
		return parse(data)
	}
	if value, err = read(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		if spare, spareErr := read(p.spares().InData(filepath.Base(path))); spareErr == nil {
			return spare, nil
		}
	}
	return value, err
}

// TakenFromSpares names the files whose first copy the identity cannot have come from.
func (p Paths) TakenFromSpares(identity Identity) (names []string) {
	if key, err := os.ReadFile(p.Key()); err == nil && !bytes.Equal(key, identity.Key.PEM()) {
		names = append(names, filepath.Base(p.Key()))
	}
	if membership, err := os.ReadFile(p.Membership()); err == nil && !json.Valid(membership) {
		names = append(names, filepath.Base(p.Membership()))
	}
	return names
}

// SaveKey writes both copies of the key of a node that has joined, and so mends either.
func (p Paths) SaveKey(identity Identity) error {
	return errors.Join(WriteFile(p.Key(), identity.Key.PEM()), WriteFile(p.spares().Key(), identity.Key.PEM()))
}
