package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"muster/internal/config"
)

const (
	// argumentsVariable names the descriptor from which a process reads the arguments that it was really given.
	argumentsVariable = "_MUSTER_ARGUMENTS_FD"
	hiddenValue       = "(hidden)"
)

// secretOperands are the commands whose last word may be a secret.
var secretOperands = []string{"muster token revoke", "muster config set"}

// Arguments returns this process's arguments, and sees to it that the process list, which every user
// can read, shows no secret among them. To that end the program may first execute itself again, under
// the same process ID, with the true arguments on a descriptor.
func Arguments() ([]string, error) {
	if descriptor, handed := os.LookupEnv(argumentsVariable); handed {
		return takeArguments(descriptor)
	}
	args := os.Args[1:]
	if shown, hides := withoutSecrets(newRoot(), args); hides {
		if err := executeAs(shown, args); err != nil {
			return nil, fmt.Errorf("the secret cannot be taken out of the process list, so give it in a variable or a file: %w", err)
		}
	}
	return args, nil
}

// withoutSecrets returns the command line as others may see it, and whether that leaves anything out.
func withoutSecrets(root *cobra.Command, args []string) (shown []string, hides bool) {
	cmd, rest, err := root.Find(args)
	if err != nil || cmd.DisableFlagParsing {
		return args, false
	}
	shown = strings.Fields(cmd.CommandPath())[1:]
	cmd.Flags().SetOutput(io.Discard)
	if err := cmd.Flags().ParseAll(rest, func(flag *pflag.Flag, value string) error {
		if config.IsPrivate(flag) {
			value, hides = hiddenValue, true
		}
		shown = append(shown, "--"+flag.Name+"="+value)
		return nil
	}); err != nil {
		// The command ends at once, with the mistake.
		return args, false
	}
	operands := cmd.Flags().Args()
	if len(operands) > 0 && slices.Contains(secretOperands, cmd.CommandPath()) {
		operands[len(operands)-1], hides = hiddenValue, true
	}
	return append(shown, operands...), hides
}

// executeAs returns only if it fails.
func executeAs(shown, args []string) error {
	descriptor, err := unix.MemfdCreate("arguments", 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(descriptor), "arguments")
	defer file.Close()
	// No argument can hold a zero byte.
	if _, err := file.WriteAt([]byte(strings.Join(args, "\x00")), 0); err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", append([]string{os.Args[0]}, shown...), append(os.Environ(), argumentsVariable+"="+strconv.Itoa(descriptor)))
}

// takeArguments leaves neither the descriptor nor its variable for a child to inherit.
func takeArguments(descriptor string) ([]string, error) {
	number, err := strconv.ParseUint(descriptor, 10, 31)
	if err != nil {
		return nil, fmt.Errorf("%s is for Muster's own use: unset it", argumentsVariable)
	}
	file := os.NewFile(uintptr(number), "the arguments")
	defer file.Close()
	joined, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	// The kernel has named the process "exe", under which neither pgrep nor the journal would find it.
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	return strings.Split(string(joined), "\x00"), os.Unsetenv(argumentsVariable)
}
