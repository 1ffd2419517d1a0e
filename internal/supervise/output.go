package supervise

import (
	"bytes"
	"cmp"
	"path/filepath"
	"regexp"
	"sync"

	"gopkg.in/natefinch/lumberjack.v2"
)

const (
	logFileMiB   = 10
	keptLogFiles = 2
	// longestLine bounds what is kept of a line in memory. The file gets all of it.
	longestLine = 1024
	// firstLines is where a refused argument is looked for. Later, such words are about something else.
	firstLines = 20
)

// output takes what a child prints.
type output struct {
	file  *lumberjack.Logger
	group *Group
	name  string

	mu         sync.Mutex
	line, last []byte
	lines      int
	refusal    string
	// crash is the line that heads a Go program's stack trace.
	crash string
}

// refusesArgument matches what the two flag parsers say. etcd's help follows it, so it is not the last line.
var refusesArgument = regexp.MustCompile(`flag provided but not defined|unknown flag|invalid (value|argument) ".*" for `)

func newOutput(group *Group, name string) *output {
	file := &lumberjack.Logger{Filename: filepath.Join(group.LogDir, name+".log"), MaxSize: logFileMiB, MaxBackups: keptLogFiles}
	return &output{file: file, group: group, name: name}
}

// Write never fails: a full disk must not break the child's pipe.
func (o *output) Write(data []byte) (int, error) {
	_, _ = o.file.Write(data)
	o.note(data)
	return len(data), nil
}

// note takes in what is in the file already.
func (o *output) note(data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for piece := range bytes.Lines(data) {
		text, complete := bytes.CutSuffix(piece, []byte("\n"))
		o.line = append(o.line, text[:min(len(text), longestLine-len(o.line))]...)
		if complete && len(o.line) > 0 {
			o.last, o.line = o.line, o.last[:0]
			if o.lines++; o.lines <= firstLines && o.refusal == "" && refusesArgument.Match(o.last) {
				o.refusal = string(o.last)
			}
			if bytes.HasPrefix(o.last, []byte("panic: ")) || bytes.HasPrefix(o.last, []byte("fatal error: ")) {
				o.crash = string(o.last)
			}
			if o.group.Echo {
				o.group.Log.Debug(string(o.last), "component", o.name)
			}
		}
	}
}

// Begin forgets what an earlier process refused, or died of.
func (o *output) Begin() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lines, o.refusal, o.crash = 0, "", ""
}

// Refusal is the line in which the process turned down one of its arguments, if it did.
func (o *output) Refusal() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.refusal
}

// EndLine finishes a line that the process left open.
func (o *output) EndLine() {
	o.mu.Lock()
	open := len(o.line) > 0
	o.mu.Unlock()
	if open {
		_, _ = o.Write([]byte("\n"))
	}
}

// LastLine passes over a stack trace.
func (o *output) LastLine() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.crash, string(o.last))
}

func (o *output) Close() { _ = o.file.Close() }
