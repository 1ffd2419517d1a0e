package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"muster/internal/cli/console"
	"muster/internal/state"
)

// series is the samples of one figure, or of one part of it, for one subject.
type series struct {
	figure, part, unit, subject string
	samples                     []float64
	// limit is what the figure is meant to stay under. Zero means none.
	limit float64
}

// results keeps series in the order of their first samples.
type results struct {
	mu  sync.Mutex
	all []*series
}

func (r *results) add(figure, unit, subject string, sample float64) {
	r.addPart(figure, "", unit, subject, sample)
}

func (r *results) addPart(figure, part, unit, subject string, sample float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.all {
		if s.figure == figure && s.part == part && s.subject == subject {
			s.samples = append(s.samples, sample)
			return
		}
	}
	r.all = append(r.all, &series{figure: figure, part: part, unit: unit, subject: subject, samples: []float64{sample}})
}

// latest returns the newest sample of a figure that has one.
func (r *results) latest(figure, subject string) (sample float64) {
	for _, s := range r.all {
		if s.figure == figure && s.part == "" && s.subject == subject {
			sample = s.samples[len(s.samples)-1]
		}
	}
	return sample
}

// setLimit gives a limit to a figure that has samples.
func (r *results) setLimit(figure string, limit float64) {
	for _, s := range r.all {
		if s.figure == figure {
			s.limit = math.Round(limit*100) / 100
		}
	}
}

// verdict shows the limit, and marks a median that is not under it.
func (s *series) verdict() string {
	switch {
	case s.limit == 0:
		return "-"
	case median(s.samples) >= s.limit:
		return fmt.Sprintf("%g ✗", s.limit)
	}
	return fmt.Sprintf("%g ✓", s.limit)
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (r *results) print(out io.Writer) {
	rows := [][]string{{"FIGURE", "SUBJECT", "MEDIAN", "MIN", "MAX", "LIMIT", "UNIT", "ROUNDS"}}
	number := func(value float64) string { return fmt.Sprintf("%.2f", value) }
	for _, s := range r.all {
		name := s.figure
		if s.part != "" {
			name = "  " + s.part
		}
		rows = append(rows, []string{
			name, s.subject, number(median(s.samples)), number(slices.Min(s.samples)), number(slices.Max(s.samples)), s.verdict(), s.unit, fmt.Sprint(len(s.samples)),
		})
	}
	console.Table(out, rows)
}

func (r *results) medians() map[string]map[string]float64 {
	medians := map[string]map[string]float64{}
	for _, s := range r.all {
		if s.part != "" {
			continue
		}
		if medians[s.figure] == nil {
			medians[s.figure] = map[string]float64{}
		}
		medians[s.figure][s.subject] = math.Round(median(s.samples)*100) / 100
		if s.limit > 0 {
			medians[s.figure]["limit"] = s.limit
		}
	}
	return medians
}

func (r *results) write(path string) error {
	text, err := json.MarshalIndent(r.medians(), "", "  ")
	if err != nil {
		return err
	}
	return state.WriteFileMode(path, append(text, '\n'), 0o644)
}
