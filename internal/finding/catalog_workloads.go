package finding

// workloadsCatalog declares what concerns the things that users run.
var workloadsCatalog = []Declaration{
	{
		Code: ManifestInvalid, Kind: "Workloads", Severity: Warning,
		Meaning: "A file in the manifests folder cannot be read, or Kubernetes refuses one of its objects. Other files still apply, and nothing of this one is pruned.",
		Fix:     "correct the file; it is applied when it changes",
	},
	{
		Code: ObjectKept, Kind: "Workloads", Severity: Warning,
		Meaning: "An object that holds data has left its manifest or its chart. Muster never deletes such an object by pruning.",
		Fix:     "put it back, annotate it with muster/keep=true, or delete it by hand",
	},
	{
		Code: ChartFailed, Kind: "Workloads", Severity: Warning,
		Meaning: "A HelmChart cannot be fetched, rendered, installed or removed. Other charts are unaffected.",
		Fix:     "correct the HelmChart or its repository; it is tried again by itself",
	},
	{
		Code: VolumeMissing, Kind: "Workloads", Severity: Warning,
		Meaning: "The directory of a local-path volume is gone from its node, as after a reimage, or that node has been removed. Its pods do not start, and it is never made again empty.",
		Fix:     "restore the volume from a backup; or copy the directory back under another name, and rename it once it is whole; or delete the claim to start afresh",
	},
	{
		Code: VolumeStuck, Kind: "Workloads", Severity: Warning,
		Meaning: "The directory of a deleted volume cannot be erased, or cannot be put back for a volume that is in use again. Or something holds up the end of a move or a restore.",
		Fix:     "remove the cause; it is tried again by itself",
	},
	{
		Code: VolumeUnprotected, Kind: "Workloads", Severity: Warning,
		Meaning: "A volume has no backup on another machine or in S3, so its data would be lost with its node.",
		Fix:     "add a node or S3, and a backup follows by itself; or, if the data can be made again, annotate the claim with muster/backup=false",
	},
	{
		Code: VolumeCopyFailed, Kind: "Workloads", Severity: Error,
		Meaning: "A backup, a restore or a move of a volume did not come to its end. The volume and its earlier backups are as they were.",
		Fix:     "remove the cause, and run the command again",
	},
	{
		Code: AddressTaken, Kind: "Workloads", Severity: Warning,
		Meaning: "A machine outside the cluster answers for an address of the load balancers' pool that a Service has. No node takes the address up while it does.",
		Fix:     "give the machine with that MAC another address, and keep the pool out of the DHCP server's range",
	},
	{
		Code: OverlayUnencrypted, Kind: "Workloads", Severity: Warning,
		Meaning: "VXLAN runs between public addresses, so anyone on the path can read and forge pods' traffic.",
		Fix:     "make mesh the cluster's flannel-backend, by config set on a server; or put the nodes on a private network",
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
		Code: DNSPolicyUnmatched, Kind: "Workloads", Severity: Warning,
		Meaning: "Another CNI enforces a policy that admits DNS by selecting the pods of kube-dns. Muster's CoreDNS runs on each node and in no pod, so the pods under that policy resolve no name.",
		Fix:     "admit UDP and TCP port 10053 of the nodes: for Cilium as the entity host, for Calico by their addresses; docs/dns.md has both rules",
	},
	{
		Code: PathRelayed, Kind: "Workloads", Severity: Warning,
		Meaning: "Two nodes have found no direct path, so a server passes their pods' packets on, still encrypted. All works, more slowly, and for as long as a server is in reach.",
		Fix:     "let UDP 8473 pass between the two; if both are behind routers, forward that port on one of them",
	},
	{
		Code: PodsUnconfined, Kind: "Workloads", Severity: Warning,
		Meaning: "The host enforces SELinux, and its policy has no rules for containers. Pods run, and SELinux keeps them neither from the host nor from each other.",
		Fix:     "install the package container-selinux, and pods that start from then on are confined; or set selinux to false, and restart Muster",
	},
}
