package migrate

import (
	"net/netip"
	"slices"
	"strconv"

	"muster/internal/finding"
	"muster/internal/roster"
)

// isShared reports whether an object that both sides have is as good as the same.
func isShared(old, theirs object) bool {
	switch {
	case theirs.GetDeletionTimestamp() != nil:
		return false
	case old.is("ServiceAccount"):
		return old.GetNamespace() == system
	case old.is("RuntimeClass"):
		return old.Object["handler"] == theirs.Object["handler"]
	}
	return old.is("Namespace")
}

// checkFit compares the plan with a new cluster that exists already.
func (p *Plan) checkFit(theirs *index, settings roster.Settings) {
	ours, _ := p.old.get("Namespace", "", system)
	if same, _ := theirs.get("Namespace", "", system); same.GetUID() == ours.GetUID() {
		p.block(finding.New(finding.ConfigInvalid, "%s is a kubeconfig of this very cluster", p.options.From).WithFix("name the old cluster's"))
		return
	}
	var twice []string
	for _, o := range p.byFate[moves] {
		if other, exists := theirs.byID[o.id()]; exists && other.note(movedNote) != p.id && !isShared(o, other) {
			twice = append(twice, o.id())
		}
	}
	if len(twice) > 0 {
		p.block(finding.New(finding.MigrationBlocked, "both clusters have %s", some(twice)).
			WithFix("delete each in the new cluster; or keep the new cluster's, by %s and so on", skipping(twice[0])))
	}
	if domain := last(p.settings["cluster-domain"], "cluster.local"); domain != settings.ClusterDomain {
		p.warn("Services' names end in "+domain+" in the old cluster, and in "+settings.ClusterDomain+" in the new", "change the applications' settings, or create the new cluster with the settings of this plan")
	}
	p.checkServices(theirs, settings)
}

func (p *Plan) checkServices(theirs *index, settings roster.Settings) {
	holders := map[string]string{}
	for _, service := range theirs.byKind["Service"] {
		for _, claim := range claimsOf(service, true) {
			holders[claim] = service.id()
		}
	}
	var outside, taken []string
	for _, service := range p.moving("Service") {
		for _, addr := range addressesOf(service) {
			if !p.options.NewServiceAddresses && !slices.ContainsFunc(settings.ServiceCIDRs, func(r netip.Prefix) bool { return r.Contains(addr) }) {
				outside = append(outside, service.id())
			}
		}
		for _, claim := range claimsOf(service, !p.options.NewServiceAddresses) {
			if holder := holders[claim]; holder != "" && holder != service.id() {
				taken = append(taken, holder+" has "+claim+" of "+service.id())
			}
		}
	}
	if len(outside) > 0 {
		p.block(finding.New(finding.SettingConflict, "the new cluster's service-cidr does not hold the addresses of %s", some(slices.Compact(outside))).
			With("it has", "%v", settings.ServiceCIDRs).WithFix("create the new cluster with the settings of this plan; or add --new-service-addresses, if all clients go by name"))
	}
	if len(taken) > 0 {
		p.block(finding.New(finding.MigrationBlocked, "in the new cluster, %s", some(taken)).WithFix("delete that Service there, and make it again afterwards"))
	}
}

func claimsOf(service object, addresses bool) (claims []string) {
	for _, port := range nodePortsOf(service) {
		claims = append(claims, "the node port "+strconv.FormatInt(port, 10))
	}
	for _, addr := range only(addressesOf(service), func(netip.Addr) bool { return addresses }) {
		claims = append(claims, "the address "+addr.String())
	}
	return claims
}
