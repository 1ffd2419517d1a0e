package finding

// machineCatalog declares what is wrong with one machine.
var machineCatalog = []Declaration{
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
		Hides:   []Code{ComponentFailing, ImageUnreadable, QuorumLost, APIFailing},
	},
	{
		Code: DataMissing, Kind: "Host", Severity: Error,
		Meaning: "A folder in which this machine has data is empty or gone, as when its disk is not mounted yet. Muster writes nothing there, and goes on when the data appears.",
		Fix:     "mount the disk, or put the folder back",
	},
	{
		Code: DiskSlow, Kind: "Host", Severity: Warning,
		Meaning: "etcd's writes take so long to reach the disk, as on an SD card, that the API is slow and elections become likely.",
		Fix:     "put the data directory on an SSD, or stop what else is keeping the disk busy",
	},
	{
		Code: ComponentFailing, Kind: "Host", Severity: Error,
		Meaning: "One of Muster's children keeps exiting, does not become ready, or hangs. Muster restarts one that exits or hangs.",
		Fix:     "run `muster logs`, with the component's name for its own log",
		Hides:   []Code{APIFailing},
	},
	{
		Code: ComponentSlow, Kind: "Host", Severity: Warning,
		Meaning: "One of Muster's children does not answer in time, but is at work or waits for the disk or the processor. A restart would not help.",
		Fix:     "take load off this machine, or give it a faster disk or more cores",
	},
	{
		Code: APIFailing, Kind: "Host", Severity: Error,
		Meaning: "The Kubernetes API is up, and has failed or refused a server's own requests for some time, as when an admission webhook is down.",
		Fix:     "remove the cause that the error names; Muster keeps trying",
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
}
