package logbook

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"muster/internal/finding"
)

// Components are those that have a log. The first is the supervisor.
var Components = []string{"muster", "etcd", "kube-apiserver", "controllers", "containerd", "kubelet", "network", "mesh", "coredns"}

const (
	// pieceBytes keeps a piece, in base64, within the limit of a reply between nodes.
	pieceBytes = 32 << 10
	// MostLines bounds how far back a reader may begin.
	MostLines = 100_000
)

// Cursor is a place in a component's log.
type Cursor struct {
	Component string `json:"component"`
	// Lines is how far before the end to begin. It counts while File is zero.
	Lines  int    `json:"lines,omitempty"`
	File   uint64 `json:"file,omitempty"`
	Offset int64  `json:"offset,omitempty"`
}

// Piece is a part of a log, and where the next begins.
type Piece struct {
	Text []byte `json:"text"`
	Next Cursor `json:"next"`
	// More is set if the log went on already.
	More bool `json:"more,omitempty"`
}

// Read returns the piece at the cursor, of the logs in dir. After a rotation it finishes the old file first.
func Read(dir string, at Cursor) (Piece, error) {
	if !slices.Contains(Components, at.Component) {
		return Piece{}, finding.New(finding.NotFound, "there is no component %.40q", at.Component).With("there are", "%s", strings.Join(Components, ", "))
	}
	current := filepath.Join(dir, at.Component+".log")
	if at.File != 0 && inodeOf(current) != at.File {
		rotated, _ := fs.Glob(os.DirFS(dir), at.Component+"-*.log")
		if i := slices.IndexFunc(rotated, func(name string) bool { return inodeOf(filepath.Join(dir, name)) == at.File }); i >= 0 {
			if piece, err := readFile(filepath.Join(dir, rotated[i]), at); err == nil && len(piece.Text) > 0 {
				piece.More = true
				return piece, nil
			}
		}
		at.Offset = 0
	}
	piece, err := readFile(current, at)
	switch {
	case errors.Is(err, fs.ErrNotExist) && at.File != 0:
		return Piece{Next: at}, nil
	case errors.Is(err, fs.ErrNotExist):
		return piece, finding.New(finding.NotFound, "%s has written no log on this node", at.Component).With("looked in", "%s", dir).
			WithFix("the node's status lists the components that it runs")
	case errors.Is(err, fs.ErrPermission):
		return piece, finding.MayNotRead(dir)
	}
	return piece, err
}

func inodeOf(path string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	return stat.Ino
}

func readFile(path string, at Cursor) (Piece, error) {
	file, err := os.Open(path)
	if err != nil {
		return Piece{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Piece{}, err
	}
	if at.File == 0 {
		at.Offset = startOfLast(file, info.Size(), min(at.Lines, MostLines))
	} else if at.Offset > info.Size() || at.Offset < 0 {
		at.Offset = 0
	}
	text, err := io.ReadAll(io.NewSectionReader(file, at.Offset, pieceBytes))
	at.File, at.Offset = info.Sys().(*syscall.Stat_t).Ino, at.Offset+int64(len(text))
	return Piece{text, at, at.Offset < info.Size()}, err
}

func startOfLast(file io.ReaderAt, size int64, lines int) int64 {
	if lines <= 0 {
		return size
	}
	block := make([]byte, pieceBytes)
	// The last byte ends the last line, and so starts none.
	for end := size - 1; end > 0; end -= pieceBytes {
		start := max(end-pieceBytes, 0)
		read, _ := file.ReadAt(block[:end-start], start)
		for i := bytes.LastIndexByte(block[:read], '\n'); i >= 0; i = bytes.LastIndexByte(block[:i], '\n') {
			if lines--; lines == 0 {
				return start + int64(i) + 1
			}
		}
	}
	return 0
}
