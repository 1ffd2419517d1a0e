package api

import (
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/address"
	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/doctor"
	"muster/internal/logbook"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// The operations that any node performs.
const (
	GetStatus         Operation[wire.None, Status]         = "status"
	ListMembers       Operation[wire.None, Members]        = "members"
	ShowSettings      Operation[wire.None, []config.Shown] = "config-show"
	ListCertificates  Operation[wire.None, Certificates]   = "certs-list"
	RenewCertificates Operation[wire.None, Certificates]   = "certs-renew"
	// ProbePeers has this node probe the others.
	ProbePeers Operation[wire.None, doctor.Matrix] = "probe-peers"
	// Ping sends one echo to another node, over the pods' network.
	Ping Operation[PingRequest, Pong] = "ping"
	// AddSeed gives it one more address at which to look for servers.
	AddSeed Operation[address.Endpoint, wire.None] = "repoint"
	// GetPlaces lets a command find the backups of a server that was given its settings as flags.
	GetPlaces    Operation[wire.None, backup.Places]  = "backup-places"
	OtherBackups Operation[wire.None, backup.Listing] = "backup-others"
	// ShutDown stops the pods and then the node. It replies at once, with whether it has begun to.
	ShutDown Operation[wire.None, bool]      = "shut-down"
	Stop     Operation[wire.None, wire.None] = "stop"
	Restart  Operation[wire.None, wire.None] = "restart"
	// RestartComponent takes a child's name, and returns once that is ready again.
	RestartComponent Operation[string, wire.None] = "restart-component"
	// CheckRestart fails if the settings, as they are now, would not let the node start again.
	CheckRestart Operation[wire.None, wire.None] = "restart-check"
	// Pulse is answered by a supervisor that does not hang.
	Pulse Operation[wire.None, wire.None] = "pulse"
)

// The operations on tokens and members. From here on, only servers perform them.
const (
	CreateToken Operation[TokenRequest, NewToken] = "token-create"
	ListTokens  Operation[wire.None, Tokens]      = "token-list"
	RevokeToken Operation[string, Token]          = "token-revoke"
	// HoldsSecrets asks whether the cluster has a verifier for each of these shared secrets, by token ID.
	HoldsSecrets  Operation[map[string]string, bool] = "secrets-held"
	RemoveMember  Operation[string, Member]          = "node-remove"
	ReplaceMember Operation[string, Member]          = "node-replace"
	// Readmit lets in the node with the name, or with no name all, that joined after the backup that the cluster was restored from.
	Readmit Operation[string, Members] = "node-readmit"
	// ListJoins tells who has come to this server, and GetHistory who has come and gone at any.
	ListJoins  Operation[wire.None, Joins]   = "joins"
	GetHistory Operation[wire.None, History] = "history"
	// GetArrival takes a token's ID.
	GetArrival Operation[string, Arrival] = "arrival"
	// ProbeCluster has every node probe the others.
	ProbeCluster Operation[wire.None, doctor.Matrix] = "probe-cluster"
	// ReadLog gets a piece of a member's log.
	ReadLog Operation[LogRequest, logbook.Piece] = "log"
	// GetFolders takes a member's name.
	GetFolders Operation[string, protocol.NodeFolders] = "node-folders"
	// WeighRemoval says what would follow from removing a member, or fails as the removal would.
	WeighRemoval Operation[string, Consequences] = "node-removal"
)

// The operations on the cluster as a whole.
const (
	// SetSetting changes one of the cluster's settings, and returns them all.
	SetSetting     Operation[SettingRequest, roster.Settings] = "config-set"
	AddEndpoint    Operation[EndpointRequest, Endpoints]      = "endpoint-add"
	RemoveEndpoint Operation[string, Endpoints]               = "endpoint-remove"
	ListEndpoints  Operation[wire.None, Endpoints]            = "endpoint-list"
	// Supersede makes a cluster that is running supersede its other generations.
	Supersede Operation[wire.None, wire.None] = "supersede"
)

// The operations on people's kubeconfigs, and on the cluster's keys.
const (
	MakeKubeconfig    Operation[KubeconfigRequest, string] = "kubeconfig"
	ListKubeconfigs   Operation[wire.None, Kubeconfigs]    = "kubeconfig-list"
	RevokeKubeconfigs Operation[string, Kubeconfigs]       = "kubeconfig-revoke"
	// RotateAuthorities and RotateEncryption each begin a rotation, unless one is under way. The others only report.
	RotateAuthorities   Operation[time.Duration, Progress] = "rotate-ca"
	RotateEncryption    Operation[wire.None, Progress]     = "rotate-secrets"
	AuthoritiesProgress Operation[wire.None, Progress]     = "rotate-ca-progress"
	EncryptionProgress  Operation[wire.None, Progress]     = "rotate-secrets-progress"
	EncryptionStatus    Operation[wire.None, Encryption]   = "secrets-status"
)

// The operations on backups.
const (
	// CreateBackup takes the absolute path of the file, or "" for the usual places.
	CreateBackup Operation[string, backup.Listing] = "backup-create"
	// FetchRecoveryKey returns the cluster's recovery keys, after making a new one if it is asked to.
	FetchRecoveryKey Operation[bool, backup.RecoveryKey] = "backup-key"
	// The rest are for a caller who may not be root on the server, and so must not name its files.
	ListBackups Operation[wire.None, backup.Listing] = "backup-list"
	TakeBackup  Operation[wire.None, backup.Listing] = "backup-take"
	// VerifyBackup takes the location of one that ListBackups shows.
	VerifyBackup Operation[string, backup.Verified] = "backup-verify"
)

// The operations on volumes that have been deleted, and wait to be erased.
const (
	ListDeletedVolumes Operation[wire.None, volumes.DeletedList]             = "volume-deleted"
	FindDeletedVolume  Operation[string, volumes.Deleted]                    = "volume-find-deleted"
	UndeleteVolume     Operation[volumes.UndeleteRequest, volumes.Undeleted] = "volume-undelete"
	EraseVolume        Operation[string, volumes.Deleted]                    = "volume-erase"
)

// The operations on volumes and their backups.
const (
	ListVolumes Operation[wire.None, volumes.Listing] = "volume-list"
	// ListVolumeBackups takes a claim, or "" for all.
	ListVolumeBackups Operation[string, volumes.Catalog] = "volume-backups"
	// WeighVolumeJob says what would follow from a job, or fails as its start would.
	WeighVolumeJob Operation[volumes.Request, Consequences] = "volume-weigh"
	// FollowVolumeJob takes a job's ID, and replies when that has ended, or after a second. So does CancelVolumeJob.
	FollowVolumeJob Operation[string, volumes.Job] = "volume-job"
	CancelVolumeJob Operation[string, volumes.Job] = "volume-cancel"

	backUpVolume  Operation[volumes.Request, volumes.Job] = "volume-backup"
	restoreVolume Operation[volumes.Request, volumes.Job] = "volume-restore"
	moveVolume    Operation[volumes.Request, volumes.Job] = "volume-move"

	// ReadVolumeBackups is for Open. It takes a place, whose vault.Remote the connection then is.
	ReadVolumeBackups = "volume-read-backups"
)

// StartVolumeJob has the operation that begins each kind, and replies at once.
var StartVolumeJob = map[volumes.Kind]Operation[volumes.Request, volumes.Job]{volumes.Backup: backUpVolume, volumes.Restore: restoreVolume, volumes.Move: moveVolume}
