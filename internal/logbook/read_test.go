package logbook

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func readToEnd(dir string, at Cursor) (text string, _ Cursor) {
	for {
		piece := testkit.Must(Read(dir, at))
		if text, at = text+string(piece.Text), piece.Next; !piece.More {
			return text, at
		}
	}
}

func TestReadingBeginsSomeLinesBeforeTheEnd(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("x", 3*pieceBytes)+"\n"
	testkit.OK(t, os.WriteFile(filepath.Join(dir, "etcd.log"), []byte("one\n"+long+"three\n"), 0o600))
	for lines, want := range []string{"", "three\n", long + "three\n", "one\n" + long + "three\n", "one\n" + long + "three\n"} {
		if text, _ := readToEnd(dir, Cursor{Component: "etcd", Lines: lines}); text != want {
			t.Errorf("%d lines are %d bytes, want %d", lines, len(text), len(want))
		}
	}
}

func TestFollowingLosesNothingInARotation(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "etcd.log")
	testkit.OK(t, os.WriteFile(path, []byte("one\n"), 0o600))
	_, at := readToEnd(dir, Cursor{Component: "etcd"})
	testkit.OK(t, os.WriteFile(path, []byte("one\ntwo\n"), 0o600))
	testkit.OK(t, os.Rename(path, filepath.Join(dir, "etcd-2026-01-01T00-00-00.000.log")))
	testkit.OK(t, os.WriteFile(path, []byte("three, which is longer\n"), 0o600))
	text, _ := readToEnd(dir, at)
	testkit.Equal(t, text, "two\nthree, which is longer\n")
}

func TestOnlyAComponentsLogCanBeRead(t *testing.T) {
	dir := t.TempDir()
	testkit.OK(t, os.WriteFile(filepath.Join(dir, "other.log"), nil, 0o600))
	for _, name := range []string{"other", "../" + filepath.Base(dir) + "/other", "", "kubelet"} {
		testkit.Code(t, testkit.Err(Read(dir, Cursor{Component: name})), finding.NotFound)
	}
}
