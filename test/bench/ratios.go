package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"muster/internal/cli/console"
	"muster/internal/state"
)

// target is what Muster's median may be, as a multiple of kubeadm's.
type target struct {
	figure       string
	ratio        float64
	moreIsBetter bool
}

// serverJoin is compared with kubeadm's fastest round, since its others wait for a retry.
const serverJoin = "server-join"

var targets = []target{
	{"first-pod", 0.3, false}, {"first-pod-one-core", 0.4, false}, {"agent-join", 0.6, false}, {serverJoin, 0.5, false}, {"power-on", 0.5, false},
	{"server-memory", 0.5, false}, {"agent-memory", 0.7, false}, {"idle-cpu", 0.4, false},
	{"idle-writes/1", 0.2, false}, {"idle-syncs/1", 0.2, false}, {"idle-writes/3", 0.5, false}, {"idle-syncs/3", 0.5, false},
	{"api-p99", 1.1, false}, {"api-throughput", 0.9, true}, {"cp-speed", 0.9, true},
}

type comparison struct {
	target
	unit            string
	muster, kubeadm float64
}

func (c comparison) measured() float64 { return c.muster / c.kubeadm }

func (c comparison) holds() bool {
	if c.moreIsBetter {
		return c.measured() >= c.ratio
	}
	return c.measured() <= c.ratio
}

// compare returns the targets for which both subjects were measured.
func (r *results) compare() (compared []comparison) {
	medians := r.medians()
	for _, s := range r.all {
		for _, t := range targets {
			if s.figure == t.figure && s.part == "" && s.subject == "kubeadm" {
				theirs := medians[t.figure]["kubeadm"]
				if t.figure == serverJoin {
					theirs = math.Round(slices.Min(s.samples)*100) / 100
				}
				compared = append(compared, comparison{t, s.unit, medians[t.figure]["muster"], theirs})
			}
		}
	}
	return compared
}

func printComparisons(out io.Writer, compared []comparison) {
	if len(compared) == 0 {
		return
	}
	rows := [][]string{{"FIGURE", "MUSTER", "KUBEADM", "UNIT", "RATIO", "TARGET"}}
	for _, c := range compared {
		bound, mark := "at most", "✗"
		if c.moreIsBetter {
			bound = "at least"
		}
		if c.holds() {
			mark = "✓"
		}
		rows = append(rows, []string{c.figure, fmt.Sprint(c.muster), fmt.Sprint(c.kubeadm), c.unit, fmt.Sprintf("%.2f", c.measured()), fmt.Sprint(bound, " ", c.ratio, " ", mark)})
	}
	fmt.Fprintln(out)
	console.Table(out, rows)
}

// writeChart draws two bars for each figure, the longer of them at full length.
func writeChart(path string, compared []comparison) error {
	if len(compared) == 0 {
		return nil
	}
	const width, left, longest, top, rowHeight, barHeight = 680, 170, 380, 44, 46, 16
	const ours, theirs = "#1f6f5c", "#b4bcc4"
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1d2327">`+"\n", width, top+rowHeight*len(compared))
	fmt.Fprintln(&svg, `<title>Muster beside kubeadm</title><rect width="100%" height="100%" fill="#fff"/>`)
	bar := func(x, y int, length float64, colour, label string) {
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n", x, y, length, barHeight, colour, float64(x)+length+6, y+barHeight-3, label)
	}
	bar(left, 12, barHeight, ours, "Muster")
	bar(left+100, 12, barHeight, theirs, "kubeadm")
	for i, c := range compared {
		y, better := top+i*rowHeight, "less"
		if c.moreIsBetter {
			better = "more"
		}
		fmt.Fprintf(&svg, `<text x="16" y="%d" font-weight="bold">%s</text><text x="16" y="%d" fill="#5b646b">%s is better</text>`+"\n", y+13, c.figure, y+30, better)
		scale := longest / max(c.muster, c.kubeadm)
		bar(left, y, scale*c.muster, ours, fmt.Sprintf("%.1f %s", c.muster, c.unit))
		bar(left, y+barHeight+2, scale*c.kubeadm, theirs, fmt.Sprintf("%.1f %s", c.kubeadm, c.unit))
	}
	return state.WriteFileMode(path, []byte(svg.String()+"</svg>\n"), 0o644)
}
