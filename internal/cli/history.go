package cli

import (
	"fmt"
	"io"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/finding"
)

func printHistory(out io.Writer, history api.History) {
	rows := [][]string{{"WHEN", "NAME", "ROLE", "FROM", "WHAT", "WHY"}}
	for _, event := range history.Events {
		why := event.Reason
		if event.Finding != nil {
			why = event.Finding.Error()
		}
		rows = append(rows, []string{clock.Stamp(event.At), orDash(event.Name), orDash(string(event.Role)), orDash(event.Source), event.Kind, orDash(why)})
	}
	console.Table(out, rows)
}

func printArrival(out io.Writer, arrival api.Arrival) {
	printTokens(out, api.Tokens{Tokens: []api.Token{arrival.Token}})
	if arrival.Name == "" {
		fmt.Fprintln(out, "\nNo machine has shown this token.")
	} else {
		fmt.Fprintf(out, "\n%s:\n", finding.Printable(arrival.Name))
		for _, stage := range arrival.Stages {
			fmt.Fprintln(out, " ", map[bool]string{true: "✓", false: "·"}[stage.Done], stage.Name)
		}
	}
	printFindings(out, arrival.Findings)
	if len(arrival.Strangers) > 0 {
		fmt.Fprintln(out, "\nRefused meanwhile, with another token or none:")
		printHistory(out, api.History{Events: arrival.Strangers})
	}
}
