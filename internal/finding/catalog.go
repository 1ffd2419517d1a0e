package finding

// Catalog declares every code, grouped by kind.
var Catalog = []Declaration{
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
		Code: NotAMusterServer, Kind: "Reach", Severity: Error,
		Meaning: "Something listens at the address and does not speak Muster's protocol: a web server, another Kubernetes, or a load balancer that ends TLS.",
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
		Fix:     "allow UDP 8472, or for WireGuard 51820 and 51821, between all nodes, in both directions",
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
		Hides:   []Code{ComponentFailing, OverlayBlocked, NodeBlocked},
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
		Hides:   []Code{ComponentFailing},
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
		Meaning: "The cluster uses an IP family in which this machine has no address.",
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
	{
		Code: HostUnsupported, Kind: "Host", Severity: Error,
		Meaning: "The machine lacks something that a node needs: root, a kernel feature, nftables, or a place to run programs from.",
		Fix:     "supply what is missing",
	},
	{
		Code: PortInUse, Kind: "Host", Severity: Error,
		Meaning: "Another program listens on a port that Muster needs.",
		Fix:     "stop that program",
		Hides:   []Code{ComponentFailing},
	},
	{
		Code: AlreadyRunning, Kind: "Host", Severity: Error,
		Meaning: "Another Muster is using this data directory or this machine.",
		Fix:     "stop the other one first",
	},
	{
		Code: NotRunning, Kind: "Host", Severity: Error,
		Meaning: "The command needs a running Muster on this machine, and none answers.",
		Fix:     "start this node's Muster, or run the command on a server",
	},
	{
		Code: DiskFull, Kind: "Host", Severity: Error,
		Meaning: "The disk that holds the data directory has no room.",
		Fix:     "free some space; Muster resumes by itself",
		Hides:   []Code{ComponentFailing, ImageUnreadable, QuorumLost},
	},
	{
		Code: DiskSlow, Kind: "Host", Severity: Warning,
		Meaning: "etcd's writes take so long to reach the disk, as on an SD card, that the API is slow and elections become likely.",
		Fix:     "put the data directory on an SSD, or stop what else is keeping the disk busy",
	},
	{
		Code: ComponentFailing, Kind: "Host", Severity: Error,
		Meaning: "One of Muster's children keeps exiting, or does not become ready. Muster keeps restarting it.",
		Fix:     "read the component's log",
	},
	{
		Code: ImageUnreadable, Kind: "Host", Severity: Warning,
		Meaning: "A file in the images folder is not an image archive that can be imported. The others are imported all the same.",
		Fix:     "replace the file with an OCI or Docker archive, plain or compressed",
	},
	{
		Code: DNSUpstreamMissing, Kind: "Host", Severity: Warning,
		Meaning: "The machine has no usable name server for names outside the cluster, or its name server sends queries back to cluster DNS. Cluster names still resolve.",
		Fix:     "name a file with real name servers by --resolv-conf",
	},
	{
		Code: PeerUnreachable, Kind: "Quorum", Severity: Warning,
		Meaning: "This node reaches some servers and not others. It is an error on a server that is joining, which gets no vote until it reaches every running server.",
		Fix:     "start that server, or open the path to its port; if it is gone for good, remove it",
	},
	{
		Code: DatastoreFull, Kind: "Quorum", Severity: Error,
		Meaning: "etcd's database has reached its quota, and takes no more writes. Muster compacts and defragments it, which is enough unless the live data fills it.",
		Fix:     "start the servers with a larger --etcd-arg quota-backend-bytes=N, then delete objects that are not needed",
		Hides:   []Code{QuorumLost, ComponentFailing, Unknown},
	},
	{
		Code: QuorumAtRisk, Kind: "Quorum", Severity: Error,
		Meaning: "The change would leave the cluster without a majority of its servers, or without any server. As a warning: the cluster has several servers and would not survive the loss of one more.",
		Fix:     "add or repair a server first",
	},
	{
		Code: QuorumLost, Kind: "Quorum", Severity: Error,
		Meaning: "The server cannot read or write the roster, because etcd does not answer or has no majority.",
		Fix:     "bring the servers back, and read their status",
		Hides:   []Code{QuorumAtRisk, Unknown},
	},
	{
		Code: ServerBusy, Kind: "Quorum", Severity: Error,
		Meaning: "etcd has its majority and answers, but a change to the roster waited too long behind others, as when very many machines join small servers at once.",
		Fix:     "try again, which a node does by itself; if it lasts, join fewer machines at a time, or give the servers more cores",
	},
	{
		Code: CertificateExpiring, Kind: "Keys", Severity: Warning,
		Meaning: "Something that does not renew itself ends soon: one of the cluster's authorities within a year, or a kubeconfig within 30 days.",
		Fix:     "rotate the authorities, or hand out a new kubeconfig",
	},
	{
		Code: KeysExposed, Kind: "Keys", Severity: Warning,
		Meaning: "A server was removed without leaving cleanly, so its disk may still hold the cluster's signing keys and the key that encrypts Secrets.",
		Fix:     "on a server, run `muster certs rotate-ca`, then `muster secrets rotate`",
	},
	{
		Code: RotationStalled, Kind: "Keys", Severity: Warning,
		Meaning: "A rotation of keys is waiting for a server or a connected node. The cluster works meanwhile, with the old keys and the new.",
		Fix:     "start that machine and read its status, or remove it; the rotation then goes on by itself",
	},
	{
		Code: ClusterRestored, Kind: "Recovery", Severity: Error,
		Meaning: "The cluster was restored or recovered, and this node and a server are of different generations of it; or the node joined after the backup was taken. As a warning: two generations are running, and neither gives way.",
		Fix:     "keep one generation: switch the other's servers off, or supersede them",
		Hides:   []Code{ComponentFailing},
	},
	{
		Code: ClusterAlive, Kind: "Recovery", Severity: Error,
		Meaning: "A restore or a recovery was refused, because servers of the cluster still answer and would be rolled back or split. Nothing was changed.",
		Fix:     "to practise, add --drill on a spare machine; to replace the running cluster, add --supersede",
	},
	{
		Code: BackupFailed, Kind: "Recovery", Severity: Error,
		Meaning: "A backup could not be taken or stored. Earlier backups are as they were. A failing schedule is a warning, since the cluster itself works.",
		Fix:     "remove the cause; the schedule tries again by itself",
	},
	{
		Code: BackupDamaged, Kind: "Recovery", Severity: Error,
		Meaning: "The file is not a whole backup: it is cut short, altered, or something else. Nothing was changed.",
		Fix:     "copy the file again, or use another backup",
	},
	{
		Code: S3Unavailable, Kind: "Recovery", Severity: Error,
		Meaning: "The S3 server does not answer, denies access, or has no such bucket.",
		Fix:     "check the etcd-s3 settings, and that this machine reaches the endpoint",
	},
	{
		Code: RecoveryKeyWrong, Kind: "Recovery", Severity: Error,
		Meaning: "No recovery key at hand opens the backup, or the key file holds no key.",
		Fix:     "give the recovery key of the backup's cluster with --key-file",
	},
	{
		Code: RecoveryKeyUnsaved, Kind: "Recovery", Severity: Warning,
		Meaning: "Backups are encrypted to a recovery key that nobody has fetched yet. If the servers are lost, so is the key, and no backup opens.",
		Fix:     "on a server, run `muster backup key`, and keep what it prints away from the cluster",
	},
	{
		Code: ManifestInvalid, Kind: "Workloads", Severity: Warning,
		Meaning: "A file in the manifests folder cannot be read, or Kubernetes refuses one of its objects. Other files still apply, and nothing of this one is pruned.",
		Fix:     "correct the file; it is applied when it changes",
	},
	{
		Code: ChartFailed, Kind: "Workloads", Severity: Warning,
		Meaning: "A HelmChart cannot be fetched, rendered, installed or removed. Other charts are unaffected.",
		Fix:     "correct the HelmChart or its repository; it is tried again by itself",
	},
	{
		Code: VolumeMissing, Kind: "Workloads", Severity: Warning,
		Meaning: "The directory of a local-path volume is gone from its node, as after a reimage. Its pods do not start, and it is never made again empty.",
		Fix:     "put the directory back from a backup, or delete the claim to start afresh",
	},
	{
		Code: OverlayUnencrypted, Kind: "Workloads", Severity: Warning,
		Meaning: "VXLAN runs between public addresses, so anyone on the path can read and forge pods' traffic.",
		Fix:     "create the cluster with --flannel-backend wireguard-native, or put the nodes on a private network",
	},
	{
		Code: CNIMissing, Kind: "Workloads", Severity: Warning,
		Meaning: "The cluster has no pod network of its own, and no other CNI has been installed on this node yet. Until then the Node is not Ready, and only pods on the host's network run.",
		Fix:     "install a CNI that puts its configuration in /etc/cni/net.d and its plugins in /opt/cni/bin",
	},
	{
		Code: DNSCustomInvalid, Kind: "Workloads", Severity: Warning,
		Meaning: "An entry of the coredns-custom ConfigMap is not well formed, or asks for something that cluster DNS does not allow. It is left out, and the other entries apply.",
		Fix:     "correct that entry of the ConfigMap coredns-custom, in kube-system",
	},
	{
		Code: RoleAwaited, Kind: "Fleet", Severity: Warning,
		Meaning: "The cluster's roles are split over machines, and no member has one of them yet.",
		Fix:     "join a machine that has the role",
	},
	{
		Code: FirewallClosed, Kind: "Fleet", Severity: Warning,
		Meaning: "This machine's firewall drops packets by default, and none of its rules names a port or a range that the node needs.",
		Fix:     "add the rules that the finding lists",
	},
	{
		Code: SSHFailed, Kind: "Fleet", Severity: Error,
		Meaning: "A host of the cluster's file cannot be reached over SSH, is not the machine that it was, or does not give root.",
		Fix:     "see that ssh logs in there with no question asked, as root or as a user whose sudo needs no password",
	},
	{
		Code: UpgradeFailed, Kind: "Fleet", Severity: Error,
		Meaning: "A node could not be drained, or did not come back healthy on a new binary or new settings. It has what it had before, and later nodes were left alone.",
		Fix:     "mend the cause that the finding gives, and apply again",
	},
	{
		Code: ProtocolError, Kind: "Other", Severity: Error,
		Meaning: "The other end sent a message that is too large, out of order or not well formed.",
		Fix:     "check that both ends run an unmodified Muster",
	},
	{
		Code: Unknown, Kind: "Other", Severity: Error,
		Meaning: "Something failed in a way that Muster has no diagnosis for. The summary is the raw error.",
	},
}
