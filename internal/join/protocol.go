// Package join is the protocol by which a node enrols and then stays attached,
// both ends of it. docs/protocol.md specifies it.
package join

import (
	"net/netip"
	"time"

	"muster/internal/address"
	"muster/internal/pki"
	"muster/internal/roster"
)

// Protocol is the newest version that this build speaks. It speaks all earlier ones too.
const Protocol = 1

// The messages of a conversation, before any session.
const (
	typeHello     = "hello"
	typeAbandon   = "abandon"
	typeProve     = "prove"
	typeProof     = "proof"
	typeEnrol     = "enrol"
	typeConfirm   = "confirm"
	typeAttach    = "attach"
	typeLeave     = "leave"
	typeDemote    = "demote"
	typeHandOver  = "hand-over"
	typeBackup    = "backup"
	typeFarewell  = "farewell"
	typePeer      = "peer"
	typeRelay     = "relay"
	typeSupersede = "supersede"
)

// typeWatch is the request, within a session, for a stream of updates.
const (
	typeWatch  = "watch"
	typeUpdate = "update"
)

// conversationTimeout bounds everything from the hello, or the latest "wait", to the last reply.
const conversationTimeout = 10 * time.Second

type nodeHello struct {
	Protocols  []int     `json:"protocols"`
	Muster     string    `json:"muster"`
	Kubernetes string    `json:"kubernetes"`
	Time       time.Time `json:"time"`
	// Patient is set by a node that knows the message "wait".
	Patient bool `json:"patient,omitempty"`
}

// ServerHello is all that a server tells a stranger.
type ServerHello struct {
	Protocol   int               `json:"protocol"`
	Muster     string            `json:"muster"`
	Kubernetes string            `json:"kubernetes"`
	Time       time.Time         `json:"time"`
	ClusterID  string            `json:"clusterID"`
	Generation roster.Generation `json:"generation"`
	// Quorum is set if the server is part of a working majority of that generation.
	Quorum bool `json:"quorum,omitempty"`
	// EtcdDown is set if the server has a vote, and its etcd does not work.
	EtcdDown bool `json:"etcdDown,omitempty"`
}

// abandonRequest says that the node wants another cluster, so that this server's
// record of attempts shows why the node went away.
type abandonRequest struct {
	ClusterID string `json:"clusterID"`
}

// sharedSecrets are tried side by side, in this order: a node cannot know which one it was given.
var sharedSecrets = [...]string{roster.SharedForAll, roster.SharedForAgents}

type proveRequest struct {
	Name   string                     `json:"name"`
	Role   roster.Role                `json:"role"`
	Starts [len(sharedSecrets)][]byte `json:"starts"`
}

type proveReply struct {
	Responses [len(sharedSecrets)][]byte `json:"responses"`
}

// proofRequest has an empty entry for each secret that did not match.
type proofRequest struct {
	Proofs [len(sharedSecrets)][]byte `json:"proofs"`
}

type enrolRequest struct {
	// Secret is a generated token's. It is absent after a proof.
	Secret      []byte             `json:"secret,omitempty"`
	Application roster.Application `json:"application"`
	DryRun      bool               `json:"dryRun,omitempty"`
	// Promote is set by an agent that is to become a server.
	Promote bool `json:"promote,omitempty"`
}

// Welcome is what a node stores before it confirms. It holds no secret.
type Welcome struct {
	Cluster     roster.Cluster `json:"cluster"`
	Self        roster.Peer    `json:"self"`
	Authorities pki.Bundles    `json:"authorities"`
}

type attachRequest struct {
	// Instance is new with each run of Muster, which tells a reconnection from a copy.
	Instance string         `json:"instance"`
	Machine  roster.Machine `json:"machine"`
	Claim    *Claim         `json:"claim,omitempty"`
}

// Claim is what a node shows to a restored cluster, whose backup may be older than its join.
type Claim struct {
	// Certificate, in PEM, is the cluster's word for the node's key, name and role.
	Certificate string            `json:"certificate"`
	PodCIDRs    []netip.Prefix    `json:"podCIDRs"`
	Labels      map[string]string `json:"labels,omitempty"`
	Taints      []string          `json:"taints,omitempty"`
	Hardware    string            `json:"hardware,omitempty"`
}

// supersedeRequest tells a server of an earlier generation where to find the caller.
type supersedeRequest struct {
	// Chain, in DER, is the one that the caller's own front door presents.
	Chain     [][]byte           `json:"chain"`
	Endpoints []address.Endpoint `json:"endpoints"`
}

type leaveRequest struct {
	Instance string `json:"instance"`
}

// demoteReply has the role that the caller has by now.
type demoteReply struct {
	Role roster.Role `json:"role"`
}

type peerRequest struct {
	Generation string `json:"generation"`
}

type watchRequest struct {
	// Packed is set by a node that can read a packed update.
	Packed bool `json:"packed,omitempty"`
	// Has is the digests of the shelves of members that it knows.
	Has []byte `json:"has,omitempty"`
}
