package console

import (
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"muster/internal/finding"
)

// KeepOutputPrivate is for a command that is about to print a secret. If its output
// is redirected to a file, it leaves that readable by the file's owner alone.
func KeepOutputPrivate(cmd *cobra.Command, _ []string) error {
	file, isFile := cmd.OutOrStdout().(*os.File)
	if !isFile {
		return nil
	}
	const others fs.FileMode = 0o077
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&others == 0 {
		return nil
	}
	err = file.Chmod(info.Mode() &^ others)
	// Some file systems accept the change, and ignore it.
	if now, _ := file.Stat(); err == nil && now != nil && now.Mode()&others == 0 {
		return nil
	}
	return finding.New(finding.NotAllowed, "the output goes to a file that others can read, and that cannot be made private").
		WithFix("redirect it to a new file of your own, on a file system that has permissions")
}
