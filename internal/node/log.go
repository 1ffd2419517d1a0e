package node

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"gopkg.in/natefinch/lumberjack.v2"

	"muster/internal/finding"
	"muster/internal/state"
)

// logHandler writes the one log that a person reads: the time, who speaks, and what they say.
type logHandler struct {
	mu      *sync.Mutex
	console io.Writer
	// file keeps the supervisor's own lines beside the components' logs.
	file  io.Writer
	level slog.Level
	attrs []slog.Attr
}

func newLog(console io.Writer, paths state.Paths, debug bool) (log *slog.Logger, closeLog func()) {
	file := &lumberjack.Logger{Filename: filepath.Join(paths.Logs(), "muster.log"), MaxSize: 10, MaxBackups: 2}
	handler := logHandler{mu: &sync.Mutex{}, console: console, file: file}
	if debug {
		handler.level = slog.LevelDebug
	}
	return slog.New(handler), func() { _ = file.Close() }
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h logHandler) WithGroup(string) slog.Handler { return h }

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

// block is text whose lines are already safe to print.
type block string

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	speaker, text, below := "muster", finding.Printable(record.Message), ""
	add := func(attr slog.Attr) bool {
		if lines, ok := attr.Value.Any().(block); ok {
			below = string(lines)
		} else if attr.Key == "component" {
			speaker = attr.Value.String()
		} else {
			text += " " + attr.Key + "=" + finding.Printable(attr.Value.Resolve().String())
		}
		return true
	}
	for _, attr := range h.attrs {
		add(attr)
	}
	record.Attrs(add)
	line := fmt.Sprintf("%-14s %s\n%s", speaker, text, below)

	h.mu.Lock()
	defer h.mu.Unlock()
	if record.Level > slog.LevelDebug {
		fmt.Fprintf(h.file, "%s %s", record.Time.UTC().Format("2006-01-02T15:04:05.000Z"), line)
	}
	_, err := fmt.Fprintf(h.console, "%s %s", record.Time.Format("15:04:05.000"), line)
	return err
}

func logFinding(log *slog.Logger, f *finding.Finding, appeared bool) {
	if !appeared {
		log.Info("✓ " + string(f.Code) + " has cleared")
		return
	}
	headline, details, _ := strings.Cut(f.Text(), "\n")
	log.Warn(headline, "details", block(details))
}
