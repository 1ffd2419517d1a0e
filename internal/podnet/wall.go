package podnet

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"muster/internal/finding"
)

// wall is another program's chain that may refuse packets.
type wall struct {
	Family, Table, Name, Hook, Policy string
	Prio                              int
	// rules is the text of its whole table.
	rules string
	// iptables is the program that manages it, if one does, and saver what makes that program's rules last.
	iptables, saver string
}

// dockerMark is the comment on the rules that Muster adds to Docker's chain.
const dockerMark = "muster pods"

var (
	refuses = regexp.MustCompile(`(?i)\b(drop|reject)\b`)
	// ofTheCluster matches the tables whose refusals are the cluster's own wish.
	ofTheCluster = regexp.MustCompile(`^(muster(-.*)?|kube-proxy|calico|kube-network-policies)$`)
	iptablesFor  = map[string]string{"ip": "iptables", "ip6": "ip6tables"}
)

func findWalls() (walls []wall) {
	var listing struct{ Nftables []struct{ Chain wall } }
	chains, _ := nft("", "--json", "list", "chains")
	_ = json.Unmarshal(chains, &listing)
	for _, item := range listing.Nftables {
		if w := item.Chain; (w.Hook == "input" || w.Hook == "forward") && w.Family != "bridge" && w.Family != "arp" && !ofTheCluster.MatchString(w.Table) {
			rules, _ := nft("", "--stateless", "list", "table", w.Family, w.Table)
			if w.rules = string(rules); w.Table == "filter" && w.Name == strings.ToUpper(w.Hook) && iptablesFor[w.Family] != "" {
				w.iptables = firstInstalled(iptablesFor[w.Family]+"-nft", iptablesFor[w.Family])
			}
			walls = append(walls, w)
		}
	}
	for _, f := range families {
		// Asking the program would load its module.
		if tables, _ := os.ReadFile("/proc/thread-self/net/" + f.nft + "_tables_names"); strings.Contains(string(tables), "filter") {
			program := iptablesFor[f.nft] + "-legacy"
			rules, _ := exec.Command(tool(program), "--wait", "5", "--list-rules").Output()
			for _, chain := range []string{"INPUT", "FORWARD"} {
				walls = append(walls, wall{Family: f.nft, Table: "filter", Name: chain, Hook: strings.ToLower(chain), rules: string(rules), iptables: program})
			}
		}
	}
	for i := range walls {
		walls[i].saver = firstInstalled("netfilter-persistent")
	}
	return slices.DeleteFunc(walls, func(w wall) bool { return !refuses.MatchString(w.rules) })
}

func firstInstalled(programs ...string) string {
	for _, program := range programs {
		if filepath.IsAbs(tool(program)) {
			return program
		}
	}
	return ""
}

func (w wall) before() checkpoint { return checkpoint{w.Hook, w.Prio - 1} }
func (w wall) after() checkpoint  { return checkpoint{w.Hook, w.Prio + 1} }

func (w wall) concerns(n need) bool {
	// Calico judges its pods' packets ahead of the table's own rules, and a fix would put a way around its policies before that.
	if n.port == 0 && strings.Contains(w.rules, "cali-") {
		return false
	}
	return w.Hook == n.hook && (w.Family == "inet" || w.Family == n.family)
}

func (w wall) isUFW() bool { return strings.Contains(w.rules, "ufw") }
func (w wall) isFirewalld() bool {
	return w.Table == "firewalld" || strings.Contains(w.rules, "INPUT_ZONES")
}

// letPodsThroughDocker adds to Docker's FORWARD chain, whose policy nobody chose. It reports whether it has.
func (w wall) letPodsThroughDocker(pods []netip.Prefix) bool {
	if w.Policy != "drop" || w.Table != "filter" || w.Name != "FORWARD" || !strings.Contains(w.rules, "chain DOCKER") || w.isUFW() || strings.Contains(w.rules, dockerMark) {
		return false
	}
	var needs []need
	for _, cluster := range pods {
		if f := familyOf(cluster.Addr()); f.nft == w.Family {
			needs = append(needs, need{hook: w.Hook, family: f.nft, pods: cluster})
		}
	}
	return len(needs) > 0 && runNFT(strings.Join(w.nftRules(needs, "add", dockerMark), "\n")+"\n") == nil
}

// withBothSides makes each need of the pods' forwarded traffic two, as a reply takes the other side.
func withBothSides(lacking []need) (whole []need) {
	for _, n := range lacking {
		sides := []string{n.side}
		if n.hook == "forward" {
			sides = []string{"s", "d"}
		}
		for _, n.side = range sides {
			if !slices.Contains(whole, n) {
				whole = append(whole, n)
			}
		}
	}
	return whole
}

func (w wall) nftRules(lacking []need, verb, comment string) (rules lines) {
	start := fmt.Sprintf("%s rule %s %s %s", verb, w.Family, w.Table, w.Name)
	if comment != "" {
		comment = fmt.Sprintf(" comment %q", comment)
	}
	for _, n := range withBothSides(lacking) {
		if n.port != 0 {
			rules.add("%s %s dport %d accept%s", start, n.protocol, n.port, comment)
		} else {
			rules.add("%s %s %saddr %s accept%s", start, n.family, n.side, n.pods, comment)
		}
	}
	return rules
}

// fixLasts reports whether the commands of fix outlast a reboot.
func (w wall) fixLasts() bool {
	return w.isUFW() || w.isFirewalld() || w.iptables != "" && w.saver != ""
}

// fix returns commands in the words of whichever program manages the chain.
func (w wall) fix(lacking []need) (commands []string) {
	add := func(format string, args ...any) {
		commands = append(commands, finding.Command(strings.Fields(fmt.Sprintf(format, args...))...))
	}
	if !w.isUFW() && !w.isFirewalld() && w.iptables == "" {
		for _, rule := range w.nftRules(lacking, "insert", "") {
			add("nft %s", rule)
		}
		return commands
	}
	for _, n := range withBothSides(lacking) {
		switch isPort := n.port != 0; {
		case w.isUFW() && isPort:
			add("ufw allow %d/%s", n.port, n.protocol)
		case w.isUFW():
			add("ufw %s allow %s %s", map[string]string{"forward": "route"}[n.hook], map[string]string{"s": "from", "d": "to"}[n.side], n.pods)
		case w.isFirewalld() && isPort:
			add("firewall-cmd --permanent --add-port=%d/%s", n.port, n.protocol)
		case w.isFirewalld():
			add("firewall-cmd --permanent --zone=trusted --add-source=%s", n.pods)
		case isPort:
			add("%s -I INPUT -p %s --dport %d -j ACCEPT", w.iptables, n.protocol, n.port)
		default:
			add("%s -I %s -%s %s -j ACCEPT", w.iptables, w.Name, n.side, n.pods)
		}
	}
	if w.isFirewalld() {
		add("firewall-cmd --reload")
	} else if !w.isUFW() && w.saver != "" {
		add("%s save", w.saver)
	}
	return commands
}

var dockerRule = regexp.MustCompile(`comment "` + dockerMark + `" # handle (\d+)`)

func removeDockerRules() error {
	var script lines
	for _, f := range families {
		listing, _ := nft("", "--handle", "list", "chain", f.nft, "filter", "FORWARD")
		for _, match := range dockerRule.FindAllSubmatch(listing, -1) {
			script.add("delete rule %s filter FORWARD handle %s", f.nft, match[1])
		}
	}
	if len(script) == 0 {
		return nil
	}
	return runNFT(strings.Join(script, "\n") + "\n")
}
