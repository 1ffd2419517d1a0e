package protocol

import (
	"net/netip"
	"time"

	"muster/internal/config"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/logbook"
	"muster/internal/wire"
)

// What a member asks of a server. None of it names its sender: the session has settled that.
const (
	Sign     Request[kube.Requests, kube.Certificates] = "sign"
	Report   Request[ReportRequest, ReportReply]       = "report"
	Describe Request[kube.Description, kube.Described] = "describe"
	// Moved names the backend that the member has set up.
	Moved Request[string, wire.None] = "moved"
	// Online asks who is attached: to any server or, over the peering, to the receiver.
	Online Request[wire.None, MemberList] = "online"
)

// What a member may ask only if it is a server. A newcomer drives every step, so one that has died is never given a vote.
const (
	// Secrets asks for the files of the PKI folder.
	Secrets   Request[wire.None, map[string][]byte] = "secrets"
	Arguments Request[wire.None, ServerArguments]   = "arguments"
	Seat      Request[SeatRequest, SeatReply]       = "seat"
	Promote   Request[wire.None, SeatReply]         = "promote"
)

// What a server asks of a member.
const (
	Probe Request[MemberList, doctor.Row]        = "probe"
	Keys  Request[wire.None, KeysReply]          = "keys"
	Log   Request[logbook.Cursor, logbook.Piece] = "log"
	// Folders has it ready those that take volumes and images.
	Folders Request[wire.None, NodeFolders] = "folders"
	// WhoHas has it ask its LAN about an address of the load balancers' pool.
	WhoHas Request[netip.Addr, AddressOwner] = "who-has"
)

// Shelf is what a member asks of a server, or of a neighbour, about images. It names a path, whose content follows the reply as bulk data.
const Shelf = "shelf"

// MostFindings bounds what one member reports.
const MostFindings = 24

// ReportRequest replaces what the member last reported.
type ReportRequest struct {
	Findings []*finding.Finding `json:"findings"`
	Vitals   *join.Vitals       `json:"vitals,omitempty"`
}

// ReportReply lets the member compare clocks, and see whether it is behind NAT.
type ReportReply struct {
	Time time.Time  `json:"time"`
	From netip.Addr `json:"from,omitzero"`
}

// MemberList names members by ID.
type MemberList struct {
	IDs []string `json:"ids"`
}

// ServerArguments are those of one server's control plane. They may hold secrets.
type ServerArguments struct {
	Server    string        `json:"server"`
	Arguments config.Values `json:"arguments"`
}

// SeatRequest asks for a place in etcd.
type SeatRequest struct {
	HasData bool `json:"hasData"`
	// Reaches lists the servers that the newcomer has a session with.
	Reaches []string `json:"reaches"`
}

// SeatReply says "not yet" by Wait, and "carry on with your data" by having no Members.
type SeatReply struct {
	Wait    bool     `json:"wait,omitempty"`
	Members []string `json:"members,omitempty"`
}

// KeysReply has the serial of the newest roster.Keys that the member has fully applied.
type KeysReply struct {
	Serial int `json:"serial"`
}

// AddressOwner is the answer to WhoHas.
type AddressOwner struct {
	// OnLAN is false if the address is in none of the member's networks. MAC is that of a machine outside the cluster that has it.
	OnLAN bool   `json:"onLAN"`
	MAC   string `json:"mac,omitempty"`
}

// NodeFolders is the answer to Folders.
type NodeFolders struct {
	Volumes string `json:"volumes"`
	Images  string `json:"images"`
}
