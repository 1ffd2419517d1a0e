package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"muster/internal/finding"
)

const (
	maxConfigFile = 64 << 10
	maxTokenFile  = 4 << 10
	maxDropIns    = 100
)

// fromFiles reads the config file and its drop-ins. The file has an origin only
// if the user named it, and then it or a drop-in must exist.
func fromFiles(file value) (assignments []assignment, problems []*finding.Finding) {
	dropIns, err := listDropIns(file.text + ".d")
	if err != nil {
		return nil, []*finding.Finding{unreadable(file.text+".d", err)}
	}
	for i, path := range append([]string{file.text}, dropIns...) {
		text, err := readText(path, maxConfigFile)
		switch {
		case i == 0 && errors.Is(err, fs.ErrNotExist):
			problems = append(problems, explainAbsence(file, len(dropIns) > 0)...)
		case err != nil:
			problems = append(problems, unreadable(path, err))
		default:
			written, mistakes := parseFile(path, text, level(i))
			assignments, problems = append(assignments, written...), append(problems, mistakes...)
		}
	}
	return assignments, problems
}

func explainAbsence(file value, hasDropIns bool) []*finding.Finding {
	misnamed := strings.TrimSuffix(file.text, ".yaml") + ".yml"
	if _, err := os.Stat(misnamed); err == nil {
		return []*finding.Finding{invalid(misnamed, "this file is not read, because the config file is %s", file.text).
			WithFix("rename it: %s", finding.Command("mv", misnamed, file.text))}
	}
	if file.origin != "" && !hasDropIns {
		return []*finding.Finding{invalid(file.origin, "%s does not exist", file.text).WithFix("correct the path, or create the file")}
	}
	return nil
}

func unreadable(path string, err error) *finding.Finding {
	f := invalid(path, "cannot be read: %v", withoutPath(err))
	if errors.Is(err, fs.ErrPermission) {
		return f.WithFix("run the command as root")
	}
	return f.WithFix("repair or remove it, or name another file with --config")
}

// listDropIns returns the YAML files of dir in alphabetical order, without the
// hidden ones that editors leave.
func listDropIns(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		extension := strings.ToLower(filepath.Ext(entry.Name()))
		if (extension == ".yaml" || extension == ".yml") && !strings.HasPrefix(entry.Name(), ".") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	if len(paths) > maxDropIns {
		return nil, fmt.Errorf("it holds %d drop-ins, and the limit is %d", len(paths), maxDropIns)
	}
	return paths, err
}

func readSecret(text string) (Secret, error) {
	path, err := parsePath(text)
	if err != nil {
		return "", err
	}
	content, err := readText(path, maxTokenFile)
	if err != nil {
		return "", advise("name a readable file that holds only the token", "the file cannot be read: %v", withoutPath(err))
	}
	if content = strings.TrimSpace(content); content == "" {
		return "", advise("write the token into the file", "the file is empty")
	}
	return Secret(content), nil
}

func readText(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("it is larger than %d KiB", limit>>10)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(text), err
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
