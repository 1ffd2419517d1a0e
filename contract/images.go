package contract

// ImagesOutcome is what the node program prints once it has listed or imported images.
type ImagesOutcome struct {
	Images []Image `json:"images"`
	Error  string  `json:"error,omitempty"`
	// Cause is set when the error has a fix of its own.
	Cause string `json:"cause,omitempty"`
}

// The causes of an ImagesOutcome.
const (
	RuntimeUnavailable = "unavailable"
	DiskFull           = "disk-full"
	WindowTooLarge     = "window"
)

// Image is one name in containerd's store. `muster images` prints the same JSON.
type Image struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
	// Size is in bytes, as the layers were delivered.
	Size int64 `json:"size"`
	// Pinned images are never garbage-collected.
	Pinned bool `json:"pinned"`
}

// SharingVariable has the ImageSharing of containerd's process, as JSON. Without it no image is shared.
const SharingVariable = "MUSTER_IMAGE_SHARING"

// ImageSharing says how that process stands between the kubelet and containerd.
type ImageSharing struct {
	// Containerd is containerd's socket, and Kubelet the one on which the process takes the kubelet's calls about images.
	Containerd string `json:"containerd"`
	Kubelet    string `json:"kubelet"`
	// On Shelf it answers other members. On Members the supervisor leads to their shelves: a URL's host is a member's ID, or SourcesHost.
	Shelf   string `json:"shelf"`
	Members string `json:"members"`

	Snapshotter string `json:"snapshotter"`
	// HostsDirs are where containerd looks for a registry's hosts.toml.
	HostsDirs []string `json:"hostsDirs"`
	// Self is this member's ID.
	Self   string `json:"self"`
	Server bool   `json:"server"`
}

// SourcesHost answers with the ImageSources.
const SourcesHost = "sources"

// WithNeighbours is the only path at which SourcesHost names neighbours, since it has to ask a server which of them are off.
const WithNeighbours = "/neighbours"

// ImageSources are the IDs of the members that a node may ask.
type ImageSources struct {
	// Servers say what a name means. They include those that are out of reach.
	Servers []string `json:"servers"`
	// Neighbours are on the same site, and not known to be off. They only give content that is checked against its digest.
	Neighbours []string `json:"neighbours"`
}

// AnonymousMark is a file beside a hosts.toml of Muster's. It says that a pull from that registry uses no credential of the node's.
const AnonymousMark = "anonymous"
