package finding

// quorumCatalog declares what threatens etcd's majority.
var quorumCatalog = []Declaration{
	{
		Code: PeerUnreachable, Kind: "Quorum", Severity: Warning,
		Meaning: "This node reaches some servers and not others. It is an error on a server that is joining, which gets no vote until it reaches every running server.",
		Fix:     "start that server, or open the path to its port; if it is gone for good, remove it",
	},
	{
		Code: DatastoreFull, Kind: "Quorum", Severity: Error,
		Meaning: "etcd's database has reached its quota, and takes no more writes. Muster compacts and defragments it, which is enough unless the live data fills it.",
		Fix:     "start the servers with a larger --etcd-arg quota-backend-bytes=N, then delete objects that are not needed",
		Hides:   []Code{QuorumLost, ComponentFailing, APIFailing, Unknown},
	},
	{
		Code: QuorumAtRisk, Kind: "Quorum", Severity: Error,
		Meaning: "The change would leave the cluster without a majority of its servers, or without any server. As a warning: the cluster has several servers and would not survive the loss of one more. A server counts only while its etcd works.",
		Fix:     "add or repair a server first",
	},
	{
		Code: QuorumLost, Kind: "Quorum", Severity: Error,
		Meaning: "The server cannot read or write the roster, because etcd has no majority, or does not answer. A server that is far overloaded looks the same.",
		Fix:     "start the servers that are down; if all are up, check their load and their disks; if they are gone for good, the status of one that is left says how to recover",
		Hides:   []Code{QuorumAtRisk, APIFailing, Unknown},
	},
	{
		Code: ServerBusy, Kind: "Quorum", Severity: Error,
		Meaning: "etcd has its majority and answers, but a change to the roster waited too long behind others, as when very many machines join small servers at once.",
		Fix:     "try again, which a node does by itself; if it lasts, join fewer machines at a time, or give the servers more cores",
	},
}
