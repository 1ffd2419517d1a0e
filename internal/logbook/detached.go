package logbook

import (
	"io"
	"os"
	"sync"
)

// On a machine without systemd, the node's output goes to DetachedLog, and what came before that is in OlderDetachedLog.
const (
	DetachedLog      = "/var/log/muster.log"
	OlderDetachedLog = DetachedLog + ".1"
	detachedLogLimit = 10 << 20
)

// BoundDetachedLog returns out, which it keeps from growing without end if it is the DetachedLog.
func BoundDetachedLog(out io.Writer) io.Writer {
	if file, isFile := out.(*os.File); isFile {
		own, ownErr := file.Stat()
		named, namedErr := os.Stat(DetachedLog)
		if ownErr == nil && namedErr == nil && own.Mode().IsRegular() && os.SameFile(own, named) {
			return &boundedLog{file: file, path: DetachedLog, older: OlderDetachedLog, limit: detachedLogLimit}
		}
	}
	return out
}

// boundedLog copies and truncates, where a rotating library would rename. The file is also the
// process's standard error, so after a rename the report of a crash would go to one that is gone.
type boundedLog struct {
	mu          sync.Mutex
	file        *os.File
	path, older string
	limit       int64
}

func (l *boundedLog) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := l.file.Stat(); err == nil && info.Size()+int64(len(text)) > l.limit {
		// On a full disk the copy fails, and the log must shrink all the more.
		_ = l.copyEnd(info.Size())
		if l.file.Truncate(0) == nil {
			_, _ = l.file.Seek(0, io.SeekStart)
		}
	}
	return l.file.Write(text)
}

// copyEnd keeps no more than the limit of a log that has grown past it.
func (l *boundedLog) copyEnd(size int64) error {
	current, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer current.Close()
	older, err := os.OpenFile(l.older, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer older.Close()
	_, err = io.Copy(older, io.NewSectionReader(current, max(0, size-l.limit), l.limit))
	return err
}
