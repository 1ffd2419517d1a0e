package podnet

import "muster/internal/payload"

type object = map[string]any

const cniVersion = "1.0.0"

func portmapStep() object {
	return object{"type": "portmap", "backend": "nftables", "capabilities": object{"portMappings": true}}
}

func (n Network) conflist(mtu int) object {
	var ranges [][]object
	var routes []object
	for _, podCIDR := range n.Self.PodCIDRs {
		gateway := Gateway(podCIDR)
		ranges = append(ranges, []object{{"subnet": podCIDR.Masked(), "gateway": gateway}})
		routes = append(routes, object{"dst": familyOf(gateway).everywhere, "gw": gateway})
	}
	plugins := []object{
		{
			"type":        "bridge",
			"bridge":      Bridge,
			"mtu":         mtu,
			"hairpinMode": true, // a Service may send a pod's connection back to that pod
			// The gateway addresses are Apply's to keep. Leases are under the run
			// directory so that a power cut, which ends every pod, leaks none.
			"ipam": object{"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": n.leaseDir()},
		},
		portmapStep(),
	}
	if n.Policy {
		// The annotations tell a static pod, which must start with no server, from others.
		plugins = append(plugins, object{"type": payload.PolicyStep, "socket": n.policySocket(), "capabilities": object{"io.kubernetes.cri.pod-annotations": true}})
	}
	return object{"cniVersion": cniVersion, "name": networkName, "plugins": plugins}
}
