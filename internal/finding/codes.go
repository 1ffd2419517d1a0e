package finding

import "slices"

// Code names a kind of finding. A released code keeps its meaning for good.
type Code string

// The codes. Catalog explains each.
const (
	NameUnresolved    Code = "name-unresolved"
	NoRoute           Code = "no-route"
	ConnectionRefused Code = "connection-refused"
	PortFiltered      Code = "port-filtered"
	ConnectionLost    Code = "connection-lost"
	NotAMusterServer  Code = "not-a-muster-server"
	TLSIntercepted    Code = "tls-intercepted"
	ProxyRefused      Code = "proxy-refused"
	MTUBlackhole      Code = "mtu-blackhole"
	OverlayBlocked    Code = "overlay-blocked"
	RouteDiverted     Code = "route-diverted"
	RateLimited       Code = "rate-limited"

	TokenMalformed    Code = "token-malformed"
	TokenUnknown      Code = "token-unknown"
	TokenExpired      Code = "token-expired"
	TokenRevoked      Code = "token-revoked"
	TokenUsedUp       Code = "token-used-up"
	TokenWrongRole    Code = "token-wrong-role"
	TokenOtherCluster Code = "token-other-cluster"

	NameInvalid       Code = "name-invalid"
	NameInUse         Code = "name-in-use"
	NodeRemoved       Code = "node-removed"
	NodeCloned        Code = "node-cloned"
	StateOtherCluster Code = "state-other-cluster"
	StateDamaged      Code = "state-damaged"
	NodeUnknown       Code = "node-unknown"
	NodeBlocked       Code = "node-blocked"
	NodeOffline       Code = "node-offline"
	NotAllowed        Code = "not-allowed"
	NotFound          Code = "not-found"

	VersionSkew          Code = "version-skew"
	ClockSkew            Code = "clock-skew"
	ConfigInvalid        Code = "config-invalid"
	SettingConflict      Code = "setting-conflict"
	AddressFamilyMissing Code = "address-family-missing"
	CIDROverlap          Code = "cidr-overlap"
	CIDRExhausted        Code = "cidr-exhausted"

	HostUnsupported    Code = "host-unsupported"
	PortInUse          Code = "port-in-use"
	AlreadyRunning     Code = "already-running"
	NotRunning         Code = "not-running"
	DiskFull           Code = "disk-full"
	DataMissing        Code = "data-missing"
	DiskSlow           Code = "disk-slow"
	ComponentFailing   Code = "component-failing"
	ComponentSlow      Code = "component-slow"
	APIFailing         Code = "api-failing"
	ImageUnreadable    Code = "image-unreadable"
	DNSUpstreamMissing Code = "dns-upstream-missing"

	PeerUnreachable Code = "peer-unreachable"
	DatastoreFull   Code = "datastore-full"
	QuorumAtRisk    Code = "quorum-at-risk"
	QuorumLost      Code = "quorum-lost"
	ServerBusy      Code = "server-busy"

	CertificateExpiring Code = "certificate-expiring"
	KeysExposed         Code = "keys-exposed"
	RotationStalled     Code = "rotation-stalled"

	ClusterRestored    Code = "cluster-restored"
	ClusterAlive       Code = "cluster-alive"
	BackupFailed       Code = "backup-failed"
	BackupDamaged      Code = "backup-damaged"
	S3Unavailable      Code = "s3-unavailable"
	RecoveryKeyWrong   Code = "recovery-key-wrong"
	RecoveryKeyUnsaved Code = "recovery-key-unsaved"

	ManifestInvalid    Code = "manifest-invalid"
	ObjectKept         Code = "object-kept"
	ChartFailed        Code = "chart-failed"
	VolumeMissing      Code = "volume-missing"
	VolumeStuck        Code = "volume-stuck"
	VolumeUnprotected  Code = "volume-unprotected"
	VolumeCopyFailed   Code = "volume-copy-failed"
	AddressTaken       Code = "address-taken"
	OverlayUnencrypted Code = "overlay-unencrypted"
	CNIMissing         Code = "cni-missing"
	DNSCustomInvalid   Code = "dns-custom-invalid"
	DNSPolicyUnmatched Code = "dns-policy-unmatched"
	PathRelayed        Code = "path-relayed"
	PodsUnconfined     Code = "pods-unconfined"

	RoleAwaited    Code = "role-awaited"
	FirewallClosed Code = "firewall-closed"
	SSHFailed      Code = "ssh-failed"
	UpgradeFailed  Code = "upgrade-failed"
	UpgradeSkipped Code = "upgrade-skipped"

	MigrationBlocked Code = "migration-blocked"
	LeftBehind       Code = "left-behind"

	ProtocolError Code = "protocol-error"
	Unknown       Code = "unknown"
)

// Declaration is all that is fixed about a code. It is the one source of
// `muster explain` and of docs/findings.md.
type Declaration struct {
	Code     Code     `json:"code"`
	Kind     string   `json:"kind"`
	Severity Severity `json:"severity"`
	Meaning  string   `json:"meaning"`
	Fix      string   `json:"fix"`
	// Hides lists the codes that are mere symptoms while this one stands.
	Hides []Code `json:"hides,omitempty"`
}

// Lookup returns the declaration of code. A newer peer may send a code that
// this build has never heard of.
func Lookup(code Code) (Declaration, bool) {
	i := slices.IndexFunc(Catalog, func(d Declaration) bool { return d.Code == code })
	if i < 0 {
		return Declaration{Code: code, Severity: Error}, false
	}
	return Catalog[i], true
}
