package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/contract"
	"muster/internal/discovery"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/podnet"
	"muster/internal/roster"
)

const (
	// heldCondition lists, in its message, the ports that a Service has been given. Nodes answer on no others.
	heldCondition = "muster/PortsHeld"
	excludedLabel = "node.kubernetes.io/exclude-from-external-load-balancers"
	// mostNamedNodes keeps an Event readable.
	mostNamedNodes = 5
)

// The reasons of a Service's Warning Events.
const (
	portConflict = "PortConflict"
	portInUse    = "PortInUse"
)

// service is what the load balancer reads of a Service.
type service struct {
	Metadata struct {
		Namespace, Name, UID, ResourceVersion string
		CreationTimestamp                     metav1.Time
		Annotations                           poolAnnotations
	}
	Spec struct {
		Type                                  string
		LoadBalancerClass                     *string
		IPFamilies                            []string
		LoadBalancerIP, ExternalTrafficPolicy string
		Selector                              map[string]string
		Ports                                 []struct {
			Protocol       string
			Port, NodePort uint16
		}
	}
	Status struct {
		LoadBalancer struct{ Ingress []ingress }
		Conditions   []metav1.Condition
	}
}

type ingress struct {
	IP     string `json:"ip"`
	IPMode string `json:"ipMode"`
}

func (s service) key() string { return s.Metadata.Namespace + "/" + s.Metadata.Name }

func (s service) wantsBalancer() bool {
	return s.Spec.Type == "LoadBalancer" && s.Spec.LoadBalancerClass == nil
}

// condition is nil unless Muster has written the Service's status.
func (s service) condition() *metav1.Condition {
	return meta.FindStatusCondition(s.Status.Conditions, heldCondition)
}

func (s service) ports() (ports []servicePort) {
	for _, family := range s.Spec.IPFamilies {
		for _, port := range s.Spec.Ports {
			ports = append(ports, servicePort{family, hostPort{port.Protocol, port.Port}})
		}
	}
	return ports
}

type hostPort struct {
	protocol string
	number   uint16
}

type servicePort struct {
	family string
	hostPort
}

func (p hostPort) String() string { return fmt.Sprintf("%s port %d", p.protocol, p.number) }

// word is the port's name in the condition, and in nodes' reports.
func (p servicePort) word() string { return fmt.Sprintf("%s/%s/%d", p.family, p.protocol, p.number) }

// balancingNode is what the load balancer reads of a Node.
type balancingNode struct {
	Metadata struct {
		Name        string
		Labels      map[string]string
		Annotations struct {
			// The key is contract.ServiceLBAnnotation.
			Report string `json:"muster/load-balancer"`
		}
	}
	Spec   struct{ Taints []Taint }
	Status struct{ Conditions []nodeCondition }
}

type nodeCondition struct{ Type, Status string }

func (n balancingNode) key() string { return n.Metadata.Name }

// entrance is a node that may be listed, with what its "network" child reports.
type entrance struct {
	member *roster.Member
	contract.ServiceLBReport
}

func entrancesOf(members *roster.State, nodes map[string]balancingNode) (entrances []entrance) {
	for _, member := range members.In(roster.Active) {
		node, e := nodes[member.Name], entrance{member: member}
		_, excluded := node.Metadata.Labels[excludedLabel]
		lost := slices.ContainsFunc(node.Spec.Taints, func(t Taint) bool { return t.Key == LostTaint })
		if !excluded && !lost && slices.Contains(node.Status.Conditions, nodeCondition{"Ready", "True"}) &&
			json.Unmarshal([]byte(node.Metadata.Annotations.Report), &e) == nil {
			entrances = append(entrances, e)
		}
	}
	slices.SortFunc(entrances, func(a, b entrance) int { return cmp.Compare(a.member.Name, b.member.Name) })
	return entrances
}

// address is the one that clients should use in the family, if the node has any.
func (e entrance) address(family string) (netip.Addr, bool) {
	for _, address := range slices.Concat(e.member.External, e.member.Addresses) {
		if address = address.Unmap().WithZone(""); address.IsValid() && familyName(address) == family && !slices.ContainsFunc(e.member.PodCIDRs, func(pods netip.Prefix) bool { return pods.Contains(address) }) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// balancing is what a Service's status should say, and what its owner should be warned of, by reason.
type balancing struct {
	held     []string
	ingress  []ingress
	warnings map[string]string
	// pooled is set for a Service that is to have addresses of its own, and so holds no port.
	pooled bool
}

// balance decides for each Service that wants a load balancer.
func balance(services map[string]service, members *roster.State, nodes map[string]balancingNode, isFree func(netip.Addr) error) map[string]balancing {
	wanting := slices.DeleteFunc(slices.Collect(maps.Values(services)), func(s service) bool { return !s.wantsBalancer() })
	slices.SortFunc(wanting, func(a, b service) int {
		// Times are whole seconds. Resource versions are numbers that grow.
		left, right := a.Metadata.ResourceVersion, b.Metadata.ResourceVersion
		return cmp.Or(a.Metadata.CreationTimestamp.Compare(b.Metadata.CreationTimestamp.Time), len(left)-len(right), cmp.Compare(left, right))
	})
	decided := allot(slices.DeleteFunc(slices.Clone(wanting), func(s service) bool { return !s.fits(members.Cluster.Settings.LoadBalancerPool) }), members, isFree)
	wanting = slices.DeleteFunc(wanting, func(s service) bool { return decided[s.key()].pooled })
	holders := holdersOf(wanting)
	reserved, nodePorts := reservedPorts(members), nodePortsOf(services)
	entrances := entrancesOf(members, nodes)
	for _, s := range wanting {
		b := balancing{warnings: map[string]string{}}
		var conflicts []string
		for _, port := range s.ports() {
			switch {
			case port.protocol != "TCP" && port.protocol != "UDP":
				conflicts = append(conflicts, fmt.Sprintf("%s cannot be served, as only TCP and UDP can", port.hostPort))
			case reserved[port.hostPort]:
				conflicts = append(conflicts, fmt.Sprintf("%s is Muster's own", port.hostPort))
			case nodePorts[port] != "" && nodePorts[port] != s.key():
				conflicts = append(conflicts, fmt.Sprintf("%s is a node port of the Service %s", port.hostPort, nodePorts[port]))
			case holders[port] != s.key():
				conflicts = append(conflicts, fmt.Sprintf("%s is held by the Service %s", port.hostPort, holders[port]))
			default:
				b.held = append(b.held, port.word())
			}
		}
		if len(conflicts) > 0 {
			b.warnings[portConflict] = sentence(conflicts, "give this Service another port")
		} else {
			b.ingress = ingressOf(s, entrances)
		}
		if busy := busyPorts(s, entrances); len(busy) > 0 {
			b.warnings[portInUse] = sentence(busy, "stop that, or give this Service another port")
		}
		decided[s.key()] = b
	}
	return decided
}

func sentence(problems []string, fix string) string {
	slices.Sort(problems)
	return fmt.Sprintf("%.900s: %s", strings.Join(slices.Compact(problems), "; "), fix)
}

// holdersOf leaves each port with the Service that has it, and gives a free one to the oldest that asks.
func holdersOf(oldestFirst []service) map[servicePort]string {
	holders := map[servicePort]string{}
	for _, s := range oldestFirst {
		if condition := s.condition(); condition != nil {
			for _, port := range s.ports() {
				if slices.Contains(strings.Fields(condition.Message), port.word()) {
					holders[port] = cmp.Or(holders[port], s.key())
				}
			}
		}
	}
	for _, s := range oldestFirst {
		for _, port := range s.ports() {
			holders[port] = cmp.Or(holders[port], s.key())
		}
	}
	return holders
}

// reservedPorts stay Muster's while it is stopped too, when no listener shows that.
func reservedPorts(members *roster.State) map[hostPort]bool {
	reserved := map[hostPort]bool{{"TCP", link.BalancerPort}: true, {"TCP", KubeletPort}: true, {"UDP", discovery.Port}: true}
	for _, server := range members.Servers() {
		reserved[hostPort{"TCP", server.Port}] = true
	}
	reserved[hostPort{"UDP", podnet.PortOf(members.Cluster.Settings)}] = true
	return reserved
}

func nodePortsOf(services map[string]service) map[servicePort]string {
	owners := map[servicePort]string{}
	for _, s := range services {
		for _, family := range s.Spec.IPFamilies {
			for _, port := range s.Spec.Ports {
				owners[servicePort{family, hostPort{port.Protocol, port.NodePort}}] = s.key()
			}
		}
	}
	return owners
}

// ingressOf lists the nodes that answer on all of the Service's ports.
func ingressOf(s service, entrances []entrance) (listed []ingress) {
	for _, family := range s.Spec.IPFamilies {
		for _, e := range entrances {
			address, ok := e.address(family)
			// Under any other mode, kube-proxy would capture the address's ports on every node.
			entry := ingress{address.String(), "Proxy"}
			if ok && !slices.Contains(listed, entry) &&
				!slices.ContainsFunc(s.ports(), func(port servicePort) bool { return port.family == family && !slices.Contains(e.Open, port.word()) }) {
				listed = append(listed, entry)
			}
		}
	}
	return listed
}

func busyPorts(s service, entrances []entrance) (problems []string) {
	for _, port := range s.ports() {
		var names []string
		for _, e := range entrances {
			if slices.Contains(e.Busy, port.word()) {
				names = append(names, e.member.Name)
			}
		}
		if len(names) > 0 {
			problems = append(problems, fmt.Sprintf("a host process or a pod's hostPort has %s on %s", port.hostPort, finding.Some(names, mostNamedNodes)))
		}
	}
	return problems
}
