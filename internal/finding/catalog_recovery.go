package finding

// recoveryCatalog declares what concerns keys, backups and restores.
var recoveryCatalog = []Declaration{
	{
		Code: CertificateExpiring, Kind: "Keys", Severity: Warning,
		Meaning: "Something that does not renew itself ends soon: one of the cluster's authorities within a year, or a kubeconfig within 30 days.",
		Fix:     "rotate the authorities, or hand out a new kubeconfig",
	},
	{
		Code: KeysExposed, Kind: "Keys", Severity: Warning,
		Meaning: "A server was removed, or left without saying that it had wiped itself, so its disk may still hold the cluster's signing keys and the key that encrypts Secrets.",
		Fix:     "on a server, run `muster certs rotate-ca`, then `muster secrets rotate`",
	},
	{
		Code: RotationStalled, Kind: "Keys", Severity: Warning,
		Meaning: "A rotation of keys is waiting for a server or a connected node. The cluster works meanwhile, with the old keys and the new.",
		Fix:     "start that machine and read its status, or remove it; the rotation then goes on by itself",
	},
	{
		Code: ClusterRestored, Kind: "Recovery", Severity: Error,
		Meaning: "The cluster was restored or recovered, and this node and a server are of different generations of it; or this server has newer data than the backup, and keeps it; or the node joined after the backup was taken. As a warning: two generations are running, and neither gives way.",
		Fix:     "keep one generation: switch the other's servers off, or supersede them",
		Hides:   []Code{ComponentFailing, QuorumLost, APIFailing},
	},
	{
		Code: ClusterAlive, Kind: "Recovery", Severity: Error,
		Meaning: "A restore or a recovery was refused, because servers of the cluster still answer and would be rolled back or split. Nothing was changed.",
		Fix:     "to practise, add --drill on a spare machine; to replace the running cluster, add --supersede",
	},
	{
		Code: BackupFailed, Kind: "Recovery", Severity: Error,
		Meaning: "A backup could not be taken or stored. Earlier backups are as they were. A failing schedule is a warning for its first hour.",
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
}
