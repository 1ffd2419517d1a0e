package contract

// These begin the UID in a certificate. The ID of a member or of a kubeconfig follows. They are stored.
const (
	MemberHolder = "member:"
	UserHolder   = "user:"
)

const (
	// UsedMark and a kubeconfig's ID name the file that the gate leaves
	// beside the GateRoster when it sees one that is ending.
	UsedMark = "used-"
	// OperationsPath is where the API server takes requests that it passes on to the supervisor. Clients know it too.
	OperationsPath = "/muster/v1/"
)

// SoleServerVariable names, to the controllers, a file that exists while no other member could run them.
const SoleServerVariable = "MUSTER_SOLE_SERVER_FILE"

// GateRoster is the file that tells the API server's gate what it needs of the roster.
type GateRoster struct {
	// Members has the ID of each live member.
	Members map[string]bool `json:"members"`
	// Names has the name of each live member, by its ID.
	Names map[string]string `json:"names"`
	// RemovedNodes has the UID of each removed member's Node.
	RemovedNodes map[string]bool `json:"removedNodes"`
	// Undeletable says, by Node name, why that Node must stay.
	Undeletable map[string]string `json:"undeletable"`
	// Revoked has the ID of each revoked kubeconfig, and Ending a warning for each that expires soon.
	Revoked map[string]bool   `json:"revoked"`
	Ending  map[string]string `json:"ending"`
	// Known, unless it is nil, has the ID of every kubeconfig that counts.
	Known map[string]bool `json:"known"`
	// Addresses has, by Node name, an address that no other member has.
	Addresses map[string]string `json:"addresses"`
	// Kubeadm opens cluster-info to anyone.
	Kubeadm bool `json:"kubeadm"`
}
