package finding

// joiningCatalog declares what keeps a machine from joining, or from staying joined.
var joiningCatalog = []Declaration{
	{
		Code: NameUnresolved, Kind: "Reach", Severity: Error,
		Meaning: "The server's name has no address. Names that end in .local are also asked for by multicast DNS.",
		Fix:     "check the spelling and this machine's DNS, or give the server's IP address with --server",
	},
	{
		Code: NoRoute, Kind: "Reach", Severity: Error,
		Meaning: "This machine has no path to the server's address, or nothing on the local network holds that address.",
		Fix:     "check the address, that the server's machine is on, and this machine's routes",
	},
	{
		Code: ConnectionRefused, Kind: "Reach", Severity: Error,
		Meaning: "A machine answers at the address, but nothing listens on the port.",
		Fix:     "start Muster on the server, or correct the port (6443 unless --https-listen-port says otherwise)",
	},
	{
		Code: PortFiltered, Kind: "Reach", Severity: Error,
		Meaning: "Connection attempts get no answer at all: a firewall drops them, or the machine is off.",
		Fix:     "allow TCP to the server's port (6443 by default) in every firewall on the way, and check that the server is on",
	},
	{
		Code: ConnectionLost, Kind: "Reach", Severity: Error,
		Meaning: "A connection to another node broke or stalled before the answer came, or is not back yet. That node has stopped, is overloaded, or the path has failed.",
		Fix:     "read the status of that node, and check the path to it; a running node tries again by itself",
	},
	{
		Code: NotAMusterServer, Kind: "Reach", Severity: Error,
		Meaning: "Something listens at the address and does not speak Muster's protocol: a web server, another Kubernetes, or a load balancer that ends TLS. If it says nothing at all, it may also be a server that is frozen.",
		Fix:     "correct the address and port; a load balancer must pass TCP through unopened",
	},
	{
		Code: TLSIntercepted, Kind: "Reach", Severity: Error,
		Meaning: "Something on the path opens TLS and presents a certificate of its own. Muster sends it no secret.",
		Fix:     "exempt the server's address from TLS inspection",
	},
	{
		Code: ProxyRefused, Kind: "Reach", Severity: Error,
		Meaning: "The proxy given by --cluster-proxy cannot be reached, or will not connect to the server.",
		Fix:     "allow CONNECT to the server's port on the proxy, or correct --cluster-proxy",
	},
	{
		Code: MTUBlackhole, Kind: "Reach", Severity: Error,
		Meaning: "Small packets pass and large ones vanish with no ICMP error, so connections open and then hang.",
		Fix:     "lower the interface's MTU to the size that passes, or let ICMP \"too big\" messages through",
		Hides:   []Code{OverlayBlocked},
	},
	{
		Code: OverlayBlocked, Kind: "Reach", Severity: Error,
		Meaning: "The pod network's packets do not pass between two nodes, so their pods cannot talk. VXLAN cannot cross NAT that changes ports, and host-gw cannot cross a router.",
		Fix:     "allow UDP 8472 between all nodes, in both directions; or move the cluster to the mesh, which needs only the servers' port",
	},
	{
		Code: RouteDiverted, Kind: "Reach", Severity: Error,
		Meaning: "A routing rule on this machine, such as a VPN's, takes packets for pods before the pod network's own routes can.",
		Fix:     "exclude the pod range from that VPN, or add a routing rule for it that comes first",
		Hides:   []Code{OverlayBlocked},
	},
	{
		Code: RateLimited, Kind: "Reach", Severity: Error,
		Meaning: "The server has seen too many failed attempts from this address, and checks no shared secret from it for a moment.",
		Fix:     "stop whatever sends wrong secrets from this address; a generated token is never held back",
	},
	{
		Code: TokenMalformed, Kind: "Token", Severity: Error,
		Meaning: "The token is missing, mistyped or cut short. A generated token carries a checksum, so damage is never taken for a shared secret; a shared secret that resembles a piece of one is refused too, and must be chosen anew.",
		Fix:     "copy the whole token again, or make one on a server with `muster token create`",
	},
	{
		Code: TokenUnknown, Kind: "Token", Severity: Error,
		Meaning: "The cluster has no such token, or the shared secret differs from the cluster's.",
		Fix:     "on a server, run `muster token create`, and use the token that it prints",
	},
	{
		Code: TokenExpired, Kind: "Token", Severity: Error,
		Meaning: "The token's lifetime is over. Nodes that joined with it are unaffected.",
		Fix:     "on a server, run `muster token create`, and use the token that it prints",
	},
	{
		Code: TokenRevoked, Kind: "Token", Severity: Error,
		Meaning: "Someone revoked the token. Nodes that joined with it are unaffected.",
		Fix:     "on a server, run `muster token create`, and use the token that it prints",
	},
	{
		Code: TokenUsedUp, Kind: "Token", Severity: Error,
		Meaning: "As many nodes have joined with the token as it allows.",
		Fix:     "on a server, run `muster token create`, and use the token that it prints",
	},
	{
		Code: TokenWrongRole, Kind: "Token", Severity: Error,
		Meaning: "The token admits one role, and this machine asks for the other.",
		Fix:     "start this machine in the token's role, or make a token for the role that you want",
	},
	{
		Code: TokenOtherCluster, Kind: "Token", Severity: Error,
		Meaning: "The server at the address belongs to a different cluster than the token, or cannot prove that it holds the cluster's key. It was sent no secret.",
		Fix:     "correct the address; or, to join the cluster that answers, run `muster token create` on it and use that token",
	},
	{
		Code: NameInvalid, Kind: "Identity", Severity: Error,
		Meaning: "A node's name is at most 63 lower-case letters, digits, hyphens and dots, starts and ends with a letter or digit, and is not an IP address.",
		Fix:     "choose a valid name with --node-name",
	},
	{
		Code: NameInUse, Kind: "Identity", Severity: Error,
		Meaning: "Another key holds the name. It passes by itself only when the holder is offline and the newcomer has the same role and hardware.",
		Fix:     "give this machine its own name: --node-name NAME, or --with-node-id",
	},
	{
		Code: NodeRemoved, Kind: "Identity", Severity: Error,
		Meaning: "This node was taken off the roster. Its credentials are dead, it has stopped its pods, and it stays out until it enrols afresh.",
		Fix:     "on a server, run `muster token create`; then here, `muster rejoin --token TOKEN`",
		Hides:   []Code{ComponentFailing, OverlayBlocked, NodeBlocked, APIFailing},
	},
	{
		Code: NodeCloned, Kind: "Identity", Severity: Error,
		Meaning: "Another running machine has this node's key, as after copying a disk. The one that was connected first stays.",
		Fix:     "on a server, run `muster token create`; then here, `muster rejoin --token TOKEN --with-node-id`",
		Hides:   []Code{ComponentFailing, OverlayBlocked},
	},
	{
		Code: StateOtherCluster, Kind: "Identity", Severity: Error,
		Meaning: "The data directory holds files of a different cluster than the one that was asked for or that answers. Nothing was changed.",
		Fix:     "to drop that state, run `muster reset`",
	},
	{
		Code: StateDamaged, Kind: "Identity", Severity: Error,
		Meaning: "A file that cannot be made again is missing or unreadable. Certificates are never the cause: they refill from the node's key.",
		Fix:     "restore the file, or enrol afresh: on a server, run `muster token create`; then here, `muster rejoin --token TOKEN`",
	},
	{
		Code: NodeUnknown, Kind: "Identity", Severity: Error,
		Meaning: "The cluster has no record of this node's key: its join was never confirmed and has expired, or it was removed so long ago that the record is gone.",
		Fix:     "on a server, run `muster token create`; then here, `muster rejoin --token TOKEN`",
	},
	{
		Code: NodeBlocked, Kind: "Identity", Severity: Error,
		Meaning: "The node is on the roster, but Kubernetes refuses to create its Node or to delete its predecessor's, usually because an admission webhook is down.",
		Fix:     "repair or delete what refuses the request; the join then finishes by itself",
	},
	{
		Code: NodeOffline, Kind: "Identity", Severity: Warning,
		Meaning: "A member has no connection to any server.",
		Fix:     "start Muster on that machine, and ask it for its status; if the machine is gone for good, remove the node",
	},
	{
		Code: NotAllowed, Kind: "Identity", Severity: Error,
		Meaning: "The request needs more rights than its sender has: an agent asked for a privileged label, or for something that only servers may do.",
		Fix:     "do it on a server",
	},
	{
		Code: NotFound, Kind: "Identity", Severity: Error,
		Meaning: "The command names a node, token or finding code that does not exist.",
		Fix:     "check the spelling",
	},
	{
		Code: VersionSkew, Kind: "Fit", Severity: Error,
		Meaning: "A node's Kubernetes may be up to three minor versions older than a server's, and never a newer minor. A data directory cannot be opened by a Muster that is older than its format.",
		Fix:     "upgrade servers first, then agents",
	},
	{
		Code: ClockSkew, Kind: "Fit", Severity: Error,
		Meaning: "Two clocks differ by more than five minutes, which breaks certificates and service-account tokens.",
		Fix:     "set the wrong clock, and keep it right with NTP; Muster resumes by itself",
		Hides:   []Code{ComponentFailing, APIFailing},
	},
	{
		Code: ConfigInvalid, Kind: "Fit", Severity: Error,
		Meaning: "A flag, variable or config file is wrong. Nothing was changed.",
		Fix:     "correct the setting; --help lists them all",
	},
	{
		Code: SettingConflict, Kind: "Fit", Severity: Error,
		Meaning: "A setting differs from the one that the cluster or this node already has, and cannot change.",
		Fix:     "drop the setting: the stored value is used",
	},
	{
		Code: AddressFamilyMissing, Kind: "Fit", Severity: Error,
		Meaning: "The cluster uses an IP family in which this machine has no address, or the machine has none at all.",
		Fix:     "give this machine an address in that family",
	},
	{
		Code: CIDROverlap, Kind: "Fit", Severity: Error,
		Meaning: "A network that this machine is on lies inside the pod or Service range, so its traffic would go astray.",
		Fix:     "create the cluster with another --cluster-cidr or --service-cidr, or move the machine's network",
	},
	{
		Code: CIDRExhausted, Kind: "Fit", Severity: Error,
		Meaning: "Every node takes one block of the pod range, and none is left.",
		Fix:     "remove a node that is no longer needed, or create a cluster with a larger --cluster-cidr",
	},
}
