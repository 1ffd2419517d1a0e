package podnet

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// CustomDNS is the ConfigMap in kube-system that extends cluster DNS.
const CustomDNS = "coredns-custom"

func (n Network) nodeNamesPath() string { return n.Paths.InRun("dns", "nodes") }

// customCache is where CoreDNS keeps the ConfigMap. Like the certificates, it is of one cluster and can be lost.
func (n Network) customCache() string { return filepath.Join(n.Paths.Certs(), CustomDNS+".json") }

// outsideMark is made by CoreDNS once it has resolved an outside name.
func (n Network) outsideMark() string { return filepath.Join(n.Paths.Certs(), "dns-resolved") }

// customReport is where CoreDNS lists the entries that it has left out.
func (n Network) customReport() string { return n.Paths.InRun("dns", "custom-problems.json") }

// PublishNodeNames has cluster DNS answer for the members' names.
func (n Network) PublishNodeNames(members []roster.Peer) error {
	return state.WriteFile(n.nodeNamesPath(), []byte(hostsFile(members)))
}

func hostsFile(members []roster.Peer) string {
	var text strings.Builder
	for _, member := range members {
		if roster.CheckName(member.Name) != nil {
			continue
		}
		for _, f := range families {
			for _, address := range f.addresses(member.Addresses) {
				fmt.Fprintln(&text, address, member.Name)
			}
		}
	}
	return text.String()
}

func placeOf(p contract.DNSProblem) string {
	if p.Line == 0 {
		return p.Key
	}
	return fmt.Sprintf("%s, line %d", p.Key, p.Line)
}

// CustomDNSProblems is a finding while CoreDNS leaves out an entry of the ConfigMap.
func (n Network) CustomDNSProblems() *finding.Finding {
	var problems []contract.DNSProblem
	report, _ := os.ReadFile(n.customReport())
	if json.Unmarshal(report, &problems) != nil || len(problems) == 0 {
		return nil
	}
	f := finding.New(finding.DNSCustomInvalid, "cluster DNS runs without %s of the ConfigMap %s", problems[0].Key, CustomDNS)
	for _, problem := range problems[:min(len(problems), mostEvidence)] {
		f = f.With("entry", "%s: %s", placeOf(problem), problem.Reason)
	}
	if more := len(problems) - mostEvidence; more > 0 {
		f = f.With("and", "%d more", more)
	}
	return f
}
