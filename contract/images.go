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
