// Package logbook writes the supervisor's own log, to the console and to a file.
package logbook

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/natefinch/lumberjack.v2"

	"muster/internal/finding"
	"muster/internal/join"
)

// handler writes the one log that a person reads: the time, who speaks, and what they say.
type handler struct {
	// file keeps the supervisor's own lines beside the components' logs.
	console, file io.Writer
	level         slog.Level
	attrs         []slog.Attr
}

// New returns a log that never makes its caller wait. With no dir it has no file. flush gives the last lines a moment to be written.
func New(console io.Writer, dir string, debug bool) (log *slog.Logger, flush func()) {
	file := &lumberjack.Logger{Filename: filepath.Join(dir, "muster.log"), MaxSize: 10, MaxBackups: 2}
	toConsole, toFile := newQueue(console), newQueue(file)
	h := handler{console: toConsole, file: toFile}
	if dir == "" {
		h.file = io.Discard
	}
	if debug {
		h.level = slog.LevelDebug
	}
	return slog.New(h), func() {
		if toConsole.close(); toFile.close() {
			_ = file.Close()
		}
	}
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

// Block is text whose lines are already safe to print.
type Block string

func (h handler) Handle(_ context.Context, record slog.Record) error {
	speaker, text, below := "muster", finding.Printable(record.Message), ""
	add := func(attr slog.Attr) bool {
		if lines, ok := attr.Value.Any().(Block); ok {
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

	if record.Level > slog.LevelDebug {
		fmt.Fprintf(h.file, "%s %s", record.Time.UTC().Format("2006-01-02T15:04:05.000Z"), line)
	}
	_, err := fmt.Fprintf(h.console, "%s %s", record.Time.Format("15:04:05.000"), line)
	return err
}

// Finding logs one as it appears or clears.
func Finding(log *slog.Logger, f *finding.Finding, appeared bool) {
	if !appeared {
		log.Info("✓ " + string(f.Code) + " has cleared")
		return
	}
	headline, details, _ := strings.Cut(f.Text(), "\n")
	log.Warn(headline, "details", Block(details))
}

// Attempt logs a join, or its refusal.
func Attempt(log *slog.Logger, attempt join.Attempt) {
	switch {
	case attempt.Outcome == join.Joined:
		log.Info(fmt.Sprintf("%s has joined as %s, from %s", attempt.Name, attempt.Role.WithArticle(), attempt.Origin()))
	case attempt.Finding != nil && !attempt.DryRun:
		log.Info(fmt.Sprintf("refused %q at %s (%s)", attempt.Name, attempt.Origin(), attempt.Finding.Code))
	}
}
