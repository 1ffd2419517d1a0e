package upgrade

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"muster/internal/finding"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// Store is a node's folder of files, which has one subfolder for each upgrade. A file gets its name, the digest, only once it matches that.
type Store string

const partSuffix = ".part"

var plainName = regexp.MustCompile(`^[0-9a-z]{1,64}$`)

func (s Store) path(upgrade, digest string) string { return filepath.Join(string(s), upgrade, digest) }

func (s Store) holds(upgrade string, file roster.UpgradeFile) bool {
	return state.Exists(s.path(upgrade, file.Digest))
}

func (s Store) fetched(upgrade string, file roster.UpgradeFile) int64 {
	if info, err := os.Stat(s.path(upgrade, file.Digest) + partSuffix); err == nil {
		return info.Size()
	}
	return 0
}

// fill has more write the rest of the file, from the offset on.
func (s Store) fill(upgrade string, file roster.UpgradeFile, suffix string, more func(out io.Writer, offset int64) error) error {
	if !plainName.MatchString(upgrade) || !plainName.MatchString(file.Digest) {
		return finding.New(finding.ProtocolError, "the upgrade's ID or a file's digest is not well formed")
	}
	whole := s.path(upgrade, file.Digest)
	part := whole + suffix
	if err := os.MkdirAll(filepath.Dir(part), 0o700); err != nil {
		return state.ExplainWrite(part, err)
	}
	out, err := os.OpenFile(part, os.O_WRONLY|os.O_CREATE, 0o700)
	if err != nil {
		return state.ExplainWrite(part, err)
	}
	offset, err := out.Seek(0, io.SeekEnd)
	if err == nil && offset < file.Size {
		err = more(out, offset)
	}
	if err = cmp.Or(err, out.Sync(), out.Close()); err != nil {
		return state.ExplainWrite(part, err)
	}
	if digest, err := state.Digest(part); err != nil || digest != file.Digest {
		return cmp.Or(err, os.Remove(part), error(errWrongDigest.With("recorded", "%s", file.Digest).With("found", "%s", digest)))
	}
	return cmp.Or(os.Rename(part, whole), state.SyncDir(filepath.Dir(whole)), state.SyncDir(string(s)))
}

var errWrongDigest = finding.New(finding.UpgradeFailed, "a file of the upgrade does not have the digest that was recorded for it, and was not used").
	WithFix("begin the upgrade again, with files that nothing is writing to")

// Add copies a file of this machine in.
func (s Store) Add(upgrade string, file roster.UpgradeFile, source string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	// This server may be fetching the same file from another.
	return s.fill(upgrade, file, ".given", func(out io.Writer, offset int64) error {
		_, err := io.Copy(out, io.NewSectionReader(in, offset, file.Size-offset))
		return err
	})
}

// Source is a session with a server.
type Source interface {
	Stream(ctx context.Context, messageType string, request, reply any) (wire.Conn, error)
}

// fetch goes on where an earlier one broke off.
func (s Store) fetch(ctx context.Context, from Source, upgrade string, file roster.UpgradeFile) error {
	return s.fill(upgrade, file, partSuffix, func(out io.Writer, offset int64) error {
		asking, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
		defer cancel()
		conn, err := from.Stream(asking, protocol.UpgradeFile, protocol.FileRequest{Upgrade: upgrade, Digest: file.Digest, Offset: offset}, nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		return conn.ReceiveBulk(func(in io.Reader) error {
			_, err := io.Copy(out, io.LimitReader(in, file.Size-offset))
			return err
		})
	})
}

var errNotHeld = finding.New(finding.NotFound, "no server in reach has the upgrade's files").
	WithFix("bring back the server on which it was begun, or give the same files to the command on another")

// Answer serves protocol.UpgradeFile.
func (s Store) Answer(_ context.Context, conn wire.Conn, message wire.Message) error {
	var request protocol.FileRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	if !plainName.MatchString(request.Upgrade) || !plainName.MatchString(request.Digest) || request.Offset < 0 {
		return errNotHeld
	}
	file, err := os.Open(s.path(request.Upgrade, request.Digest))
	if err != nil {
		return errNotHeld
	}
	defer file.Close()
	if conn.Send(wire.TypeOK, nil) == nil {
		// The other end has been told of a failure.
		_ = conn.SendBulk(func(out io.Writer) error {
			_, err := io.Copy(out, io.NewSectionReader(file, request.Offset, largestFile))
			return err
		})
	}
	return nil
}

// sweep deletes the files of the upgrade that is spent, and those of any other but the one to keep. One that is recent may be about to begin.
func (s Store) sweep(spent, keep string) (err error) {
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		info, absent := entry.Info()
		if absent == nil && entry.IsDir() && entry.Name() != keep && (entry.Name() == spent || time.Since(info.ModTime()).Abs() > time.Hour) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(string(s), entry.Name())))
		}
	}
	return err
}
