package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/lab"
)

// weigh records the proportional set size of all the host's processes, and of each.
func (r *round) weigh(figure string, host *lab.Host) error {
	parts, err := weighProcesses(host)
	if err != nil {
		return err
	}
	total := 0.0
	for _, size := range parts {
		total += size
	}
	r.results.add(figure, "MiB", r.subject.name(), total)
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		r.results.addPart(figure, name, "MiB", r.subject.name(), parts[name])
	}
	return nil
}

// weighProcesses returns MiB by label.
func weighProcesses(host *lab.Host) (map[string]float64, error) {
	processes, err := host.Processes()
	if err != nil {
		return nil, err
	}
	parts := map[string]float64{}
	for _, process := range processes {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", process.PID))
		if !process.Alive() {
			continue
		}
		size, parseErr := parsePSS(string(rollup))
		if err := errors.Join(err, parseErr); err != nil {
			return nil, fmt.Errorf("weigh %s: %w", label(process.Args), err)
		}
		parts[label(process.Args)] += size
	}
	return parts, nil
}

// parsePSS returns the total of an smaps_rollup file, in MiB.
func parsePSS(rollup string) (float64, error) {
	_, rest, _ := strings.Cut(rollup, "\nPss:")
	var kibibytes uint64
	if _, err := fmt.Sscanf(rest, "%d kB", &kibibytes); err != nil {
		return 0, fmt.Errorf("no Pss line: %w", err)
	}
	return float64(kibibytes) / 1024, nil
}

// label names a process by its program, and by its subcommand if it has one.
func label(args []string) string {
	name := filepath.Base(args[0])
	if len(args) > 1 && !strings.ContainsAny(args[1], "/=") && !strings.HasPrefix(args[1], "-") {
		name += " " + args[1]
	}
	return name
}
