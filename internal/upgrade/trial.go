package upgrade

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

const trialFormat = 1

// Trial is a node's record of trying a binary. The node begins it, and a guard outside the node ends it. Builds on both sides of an upgrade read it.
type Trial struct {
	Format  int                `json:"format"`
	Upgrade string             `json:"upgrade"`
	File    roster.UpgradeFile `json:"file"`
	// Packaged is set if a package manager owns the machine's binary, and is to be given the file.
	Packaged bool          `json:"packaged,omitempty"`
	Timeout  time.Duration `json:"timeout"`
	// Tries counts the guards that have taken it up.
	Tries int `json:"tries"`
	// Stage is Installing, Upgraded or Failed.
	Stage   roster.Stage     `json:"stage"`
	Failure *finding.Finding `json:"failure,omitempty"`
}

func (s Store) trialFile() string { return filepath.Join(string(s), "trial.json") }

// Trial returns the latest, which is zero if there is none that can be read.
func (s Store) Trial() (trial Trial) {
	if data, err := os.ReadFile(s.trialFile()); err != nil || json.Unmarshal(data, &trial) != nil || trial.Format != trialFormat {
		return Trial{}
	}
	return trial
}

// SaveTrial replaces it.
func (s Store) SaveTrial(trial Trial) error {
	trial.Format = trialFormat
	return state.WriteJSON(s.trialFile(), trial)
}

// Open checks the trial's file once more, and returns its path and that of the binary in it.
func (s Store) Open(trial Trial) (file, program string, _ error) {
	file = s.path(trial.Upgrade, trial.File.Digest)
	if digest, _ := state.Digest(file); digest != trial.File.Digest {
		return "", "", errWrongDigest.With("file", "%s", file)
	}
	program, _, err := Unwrap(file, filepath.Dir(file))
	return file, program, err
}
