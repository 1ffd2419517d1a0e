package fleet

import (
	"os/exec"
	"testing"

	"muster/internal/testkit"
)

func TestSudosWarningIsNotTakenForItsRefusal(t *testing.T) {
	const warning = "sudo: unable to resolve host pi-4: Name or service not known\n"
	for stderr, want := range map[string]string{
		warning + rootMark + "\nthe upload is incomplete\n": "the upload is incomplete",
		warning + "sudo: a password is required\n":          "sudo does not make it so",
		"sh: 1: exec: sudo: not found\n":                    "sudo does not make it so",
	} {
		testkit.Contains(t, explainSSH("pi-4", 1, stderr).Text(), want)
	}
	testkit.Omits(t, explainSSH("pi-4", 1, warning+rootMark+"\nfull\n").Text(), "sudo")
	testkit.Contains(t, explainSSH("pi-4", 255, warning+"Connection reset\n").Text(), "cannot be reached")
}

func TestCommandsFindWhatSecurePathLeavesOut(t *testing.T) {
	const asIfRoot = "id() { echo 0; }; "
	command := exec.Command("sh", "-c", asIfRoot+asRoot, "sh", "sh", "-c", `echo "$PATH $1"`, "sh", "a  b")
	command.Env = []string{"PATH=/usr/bin:/bin"}
	testkit.Contains(t, string(testkit.Must(command.Output())), "/usr/bin:/bin:", "/usr/local/bin", "a  b")
}
