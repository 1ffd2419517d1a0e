package vault

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/finding"
	"muster/internal/wire"
)

// What is asked of a Store across a connection. A listing or a file follows the request, or for a write goes with it.
const typeList, typeRead, typeWrite, typeRemove = "list", "read", "write", "remove"

type order struct {
	Name   string `json:"name"`
	Offset int64  `json:"offset,omitempty"`
	Length int64  `json:"length,omitempty"`
}

// Remote is a Store at the other end of a connection, where Serve runs. Its owner ends the connection when a context does.
type Remote struct {
	Conn wire.Conn
	mu   sync.Mutex
}

func readAll(in io.Reader, into *bytes.Buffer) error {
	_, err := into.ReadFrom(io.LimitReader(in, LargestFile+1))
	if into.Len() > LargestFile {
		return finding.New(finding.ProtocolError, "a file of a volume's backup is over the limit of %d MiB", LargestFile>>20)
	}
	return err
}

func (r *Remote) fetch(kind string, asked order) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	data := bytes.NewBuffer(make([]byte, 0, min(asked.Length, LargestFile)+bytes.MinRead))
	err := r.Conn.Send(kind, asked)
	if err == nil {
		err = r.Conn.ReceiveBulk(func(in io.Reader) error { return readAll(in, data) })
	}
	return data.Bytes(), err
}

// List implements Store.
func (r *Remote) List(_ context.Context, folder string) (files []File, _ error) {
	text, err := r.fetch(typeList, order{Name: folder})
	if err == nil {
		err = json.Unmarshal(text, &files)
	}
	for _, file := range files {
		if !isListed(folder, file.Name) {
			return nil, checkName(folder+"/"+file.Name, false)
		}
	}
	return files, err
}

// Read implements Store.
func (r *Remote) Read(_ context.Context, name string, offset, length int64) ([]byte, error) {
	return r.fetch(typeRead, order{name, offset, length})
}

// Write implements Store.
func (r *Remote) Write(_ context.Context, name string, data []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.Conn.Send(typeWrite, order{Name: name}); err != nil {
		return err
	}
	return r.Conn.SendBulk(func(out io.Writer) error { return writeAll(out, data) })
}

// Remove implements Store.
func (r *Remote) Remove(_ context.Context, name string) error {
	_, err := r.fetch(typeRemove, order{Name: name})
	return err
}

func writeAll(out io.Writer, data []byte) error {
	_, err := out.Write(data)
	return err
}

// Serve answers a Remote until the other end sends "ok", which is read into outcome, or a refusal, or goes.
func Serve(ctx context.Context, conn wire.Conn, store Store, outcome any) error {
	var written bytes.Buffer
	for {
		message, err := conn.Receive()
		if err != nil {
			return err
		}
		var asked order
		switch message.Type {
		case typeList, typeRead, typeWrite, typeRemove:
			if err := message.Decode(&asked); err != nil {
				return err
			}
		default:
			return message.As(wire.TypeOK, outcome)
		}
		// The other end hears of a failure, and decides. If the connection has broken, the next round shows that.
		if message.Type == typeWrite {
			_ = conn.ReceiveBulk(func(in io.Reader) error {
				written.Reset()
				if err := readAll(in, &written); err != nil {
					return err
				}
				return store.Write(ctx, asked.Name, written.Bytes())
			})
			continue
		}
		_ = conn.SendBulk(func(out io.Writer) error { return answer(ctx, store, message.Type, asked, out) })
	}
}

func answer(ctx context.Context, store Store, kind string, asked order, out io.Writer) error {
	if err := checkName(asked.Name, kind == typeList); err != nil {
		return err
	}
	switch kind {
	case typeList:
		files, err := store.List(ctx, asked.Name)
		if err != nil {
			return err
		}
		return json.NewEncoder(out).Encode(files)
	case typeRead:
		data, err := store.Read(ctx, asked.Name, asked.Offset, asked.Length)
		if err != nil {
			return err
		}
		return writeAll(out, data)
	}
	return store.Remove(ctx, asked.Name)
}

// Lent is what a node may do with a store during one backup: read its vault, add packs, and add that one snapshot.
type Lent struct {
	Vault Vault
	Taken time.Time
	// Sent counts the bytes that it has added.
	Sent *atomic.Int64

	// had is the packs that were there before, or have been written since. S3 would replace them.
	had map[string]bool
}

func (l *Lent) check(name string, allowed bool) error {
	if !allowed || !strings.HasPrefix(name, l.Vault.Folder+"/") {
		return finding.New(finding.NotAllowed, "a node may only add to its own volume's backups, and not touch %.120q", name)
	}
	return nil
}

// List implements Store.
func (l *Lent) List(ctx context.Context, folder string) ([]File, error) {
	if err := l.check(folder, true); err != nil {
		return nil, err
	}
	return l.Vault.Store.List(ctx, folder)
}

// Read implements Store.
func (l *Lent) Read(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if err := l.check(name, checkName(name, false) == nil); err != nil {
		return nil, err
	}
	return l.Vault.Store.Read(ctx, name, offset, length)
}

// Write implements Store.
func (l *Lent) Write(ctx context.Context, name string, data []byte) error {
	if l.had == nil {
		sizes, err := l.Vault.packs(ctx)
		if err != nil {
			return err
		}
		l.had = map[string]bool{}
		for pack := range sizes {
			l.had[l.Vault.packName(pack)] = true
		}
	}
	isPack := checkName(name, false) == nil && strings.Contains(name, "/"+packsFolder+"/")
	if err := l.check(name, !l.had[name] && (isPack || name == l.Vault.snapshotName(l.Taken))); err != nil {
		return err
	}
	l.had[name] = true
	l.Sent.Add(int64(len(data)))
	return l.Vault.Store.Write(ctx, name, data)
}

// Remove implements Store.
func (l *Lent) Remove(_ context.Context, name string) error { return l.check(name, false) }
