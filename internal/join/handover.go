package join

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Heir is where a server keeps what another hands over as it leaves.
type Heir interface {
	// Keys takes the text of a recovery key file.
	Keys(text string) error
	// Backup calls content only if it lacks the file, and returns once that is on disk.
	Backup(name string, size int64, content func() (io.Reader, error)) error
}

// Estate is what must not stay on a server that leaves, and must not be lost with it.
type Estate struct {
	Keys string
	// Backups are the names of files in Folder.
	Backups []string
	Folder  fs.FS
}

type handOverRequest struct {
	Keys string `json:"keys,omitempty"`
}

type handOverReply struct {
	Server string `json:"server"`
}

type backupOffer struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// backupReply with Send set asks for the file's bytes, which follow bare and are answered by another.
type backupReply struct {
	Send bool `json:"send,omitempty"`
}

type farewellRequest struct {
	Keys roster.KeysFate `json:"keys"`
}

// moving is a connection that times out only when it stalls.
type moving struct{ net.Conn }

// stallTimeout allows for syncing a large file to a slow card.
const stallTimeout = 2 * time.Minute

func (c moving) Read(buffer []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(buffer)
}

func (c moving) Write(buffer []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(buffer)
}

// HandOver gives the estate to the first of the other servers that takes all of it, and returns that one's name.
func (c Client) HandOver(ctx context.Context, endpoints []address.Endpoint, trust Trust, estate Estate) (heir string, err error) {
	err = finding.New(finding.PeerUnreachable, "no other server answers").WithFix("start one, or open the path to it")
	for _, server := range c.Survey(ctx, endpoints, trust) {
		if server.ServerID == c.Key.PublicDER().MemberID() {
			continue
		}
		if heir, err = c.handOverTo(ctx, server.Endpoint, trust, estate); err == nil {
			break
		}
	}
	return heir, err
}

func (c Client) handOverTo(ctx context.Context, endpoint address.Endpoint, trust Trust, estate Estate) (string, error) {
	talk, err := c.greet(ctx, endpoint, &trust)
	if err != nil {
		return "", err
	}
	defer talk.close()
	defer context.AfterFunc(ctx, talk.close)()
	if talk.server.ServerID == c.Key.PublicDER().MemberID() {
		return "", errors.New(endpoint.String() + " leads back to this server")
	}
	var reply handOverReply
	if err := talk.ask(ctx, typeHandOver, handOverRequest{estate.Keys}, &reply); err != nil {
		return "", err
	}
	talk.Conn.Conn = moving{talk.Conn.Conn}
	for _, name := range estate.Backups {
		if err := talk.offer(ctx, estate.Folder, name); err != nil {
			return "", err
		}
	}
	return clip(reply.Server), nil
}

func (t *conversation) offer(ctx context.Context, folder fs.FS, name string) error {
	file, err := folder.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		// Retention has taken it meanwhile.
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	var reply backupReply
	if err := t.ask(ctx, typeBackup, backupOffer{name, info.Size()}, &reply); err != nil || !reply.Send {
		return err
	}
	if _, err := io.CopyN(t.Conn.Conn, file, info.Size()); err != nil {
		return err
	}
	return t.Expect(wire.TypeOK, nil)
}

// identifyLeaver authenticates a server, also in the moments between its leaving and its wipe.
func (s *Server) identifyLeaver(ctx context.Context, c *caller) (member *roster.Member, err error) {
	err = s.lookUp(ctx, c, func(state *roster.State) error {
		if member = state.Members[c.key.MemberID()]; member != nil && member.OwesFarewell() {
			return nil
		}
		member, err = state.Identify(c.key)
		return err
	})
	if err != nil {
		return nil, err
	}
	if c.authenticate(); !member.OwesFarewell() && (member.Role != roster.Server || member.Phase == roster.Reserved) {
		return nil, finding.New(finding.NotAllowed, "only a server has backups and keys to account for")
	}
	return member, nil
}

func (s *Server) serveHandOver(ctx context.Context, c *caller, message wire.Message) error {
	var request handOverRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	if _, err := s.identifyLeaver(ctx, c); err != nil {
		return err
	}
	if err := s.Heir.Keys(request.Keys); err != nil {
		return finding.From(err)
	}
	c.Conn.Conn = moving{c.Conn.Conn}
	for reply := any(handOverReply{s.Name}); ; reply = (backupReply{}) {
		var offer backupOffer
		if c.Send(wire.TypeOK, reply) != nil || c.Expect(typeBackup, &offer) != nil {
			return nil
		}
		unread := &io.LimitedReader{R: c.Conn.Conn}
		if err := s.Heir.Backup(offer.Name, offer.Size, func() (io.Reader, error) {
			unread.N = offer.Size
			return unread, c.Send(wire.TypeOK, backupReply{Send: true})
		}); err != nil {
			// The caller listens only once it has sent all.
			_, _ = io.Copy(io.Discard, unread)
			return finding.From(err)
		}
	}
}

// Farewell tells the cluster what became of its keys on this machine, which was its server and has left.
func (c Client) Farewell(ctx context.Context, endpoints []address.Endpoint, trust Trust, fate roster.KeysFate) error {
	talk, err := c.greetAny(ctx, endpoints, &trust)
	if err != nil {
		return err
	}
	defer talk.close()
	return talk.ask(ctx, typeFarewell, farewellRequest{fate}, nil)
}

func (s *Server) serveFarewell(ctx context.Context, c *caller, message wire.Message) error {
	var request farewellRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	member, err := s.identifyLeaver(ctx, c)
	if err != nil {
		return err
	}
	if request.Keys != roster.KeysWiped {
		request.Keys = roster.KeysKept
	}
	if err := s.update(ctx, c, func(state *roster.State) error {
		state.Farewell(member.ID, request.Keys)
		return nil
	}); err != nil {
		return err
	}
	return c.Send(wire.TypeOK, nil)
}
