package host

import (
	"fmt"
	"io"
	"io/fs"
	"strings"
)

// maxFileSize is ten times the largest modules.dep of a stock kernel.
const maxFileSize = 16 << 20

// readText returns a file without the white space and NULs around it, as the
// device tree ends its strings with one.
func readText(root fs.FS, name string) (string, error) {
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return readBounded(file)
}

func readBounded(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileSize {
		return "", fmt.Errorf("the file is larger than %d bytes", maxFileSize)
	}
	return strings.Trim(string(data), " \t\r\n\x00"), nil
}

func exists(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
}
