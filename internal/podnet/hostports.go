package podnet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"muster/internal/state"
)

// attachment is the CNI library's note on a pod, which has all that its plugins were given.
type attachment struct {
	ContainerID, IfName, NetNS, NetworkName string
	CapabilityArgs                          struct{ PortMappings []json.RawMessage }
	Result                                  json.RawMessage
}

func readAttachment(path string) (note attachment, own bool) {
	data, _ := os.ReadFile(path)
	return note, json.Unmarshal(data, &note) == nil && note.NetworkName == networkName
}

// HostPorts writes the rules of running pods' host ports again. portmap otherwise does that only as a pod is made.
type HostPorts struct {
	Network Network
	// restored holds, by the path of its note, each pod whose rules may have been written just as it was being taken down.
	restored map[string]attachment
}

// Restore may be called whether or not the rules are there. With again, it leaves out the pods for which it has just worked.
func (h *HostPorts) Restore(ctx context.Context, again bool) (err error) {
	paths, _ := filepath.Glob(sandboxNotes)
	if !again {
		h.restored = map[string]attachment{}
	}
	for _, path := range paths {
		// Notes outlast a power cut, and namespaces do not.
		note, own := readAttachment(path)
		if _, done := h.restored[path]; done || !own || len(note.CapabilityArgs.PortMappings) == 0 || !state.Exists(note.NetNS) {
			continue
		}
		failure := errors.Join(h.portmap(ctx, "DEL", note), h.portmap(ctx, "ADD", note))
		if err = errors.Join(err, failure); failure == nil {
			h.restored[path] = note
		}
	}
	return err
}

// Sweep takes out what Restore wrote for pods that have gone since.
func (h *HostPorts) Sweep(ctx context.Context) error {
	for _, path := range slices.Collect(maps.Keys(h.restored)) {
		if !state.Exists(path) {
			if err := h.portmap(ctx, "DEL", h.restored[path]); err != nil {
				return err
			}
			delete(h.restored, path)
		}
	}
	return nil
}

// Missing reports whether the kernel has no rules for any host port, as after a flush while Muster was stopped.
func (*HostPorts) Missing() bool {
	present, err := presentTables(hostPortTables...)
	return err == nil && len(present) == 0
}

func (h *HostPorts) portmap(ctx context.Context, verb string, note attachment) error {
	config := portmapStep()
	config["cniVersion"], config["name"] = cniVersion, networkName
	config["prevResult"], config["runtimeConfig"] = note.Result, object{"portMappings": note.CapabilityArgs.PortMappings}
	input, err := json.Marshal(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, nftTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, h.Network.Programs.Path("portmap"))
	command.Stdin = bytes.NewReader(input)
	command.Env = []string{
		"CNI_COMMAND=" + verb, "CNI_CONTAINERID=" + note.ContainerID, "CNI_IFNAME=" + note.IfName, "CNI_NETNS=" + note.NetNS,
		"CNI_PATH=" + h.Network.Programs.Dir, toolPath(),
	}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("portmap %s for the sandbox %.12s: %w: %.300s", verb, note.ContainerID, err, output)
	}
	return nil
}
