package finding

// fleetCatalog declares what concerns many hosts at once, and the rest.
var fleetCatalog = []Declaration{
	{
		Code: RoleAwaited, Kind: "Fleet", Severity: Warning,
		Meaning: "The cluster's roles are split over machines, and no member has one of them yet.",
		Fix:     "join a machine that has the role",
	},
	{
		Code: FirewallClosed, Kind: "Fleet", Severity: Warning,
		Meaning: "This machine's firewall has refused a trial packet for a port or a range that the node needs.",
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
		Fix:     "mend the cause that the finding gives, and run the same command again",
	},
	{
		Code: UpgradeSkipped, Kind: "Fleet", Severity: Warning,
		Meaning: "An upgrade leaves a member out: it has opted out, was not installed by Muster, or has got another version meanwhile.",
		Fix:     "upgrade that machine in its own way",
	},
	{
		Code: MigrationBlocked, Kind: "Fleet", Severity: Error,
		Meaning: "A migration cannot begin or go on, or its applications are not ready in the new cluster. The old cluster's data is as it was.",
		Fix:     "mend what the finding names, and run the command again; or undo the migration",
	},
	{
		Code: LeftBehind, Kind: "Fleet", Severity: Warning,
		Meaning: "Something of the old cluster does not come along in a migration, or arrives changed.",
		Fix:     "see whether you need it, and set it up anew if so",
	},
	{
		Code: ProtocolError, Kind: "Other", Severity: Error,
		Meaning: "The other end sent a message that is too large, out of order or not well formed.",
		Fix:     "check that both ends run an unmodified Muster",
	},
	{
		Code: Unknown, Kind: "Other", Severity: Error,
		Meaning: "Something failed in a way that Muster has no diagnosis for. The summary is the raw error.",
		Fix:     "mend what the error names; if that is unclear, report it with a support bundle",
	},
}
