package containers

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"runtime"
)

// SandboxImage is built in, so that pods start with no registry in reach.
const SandboxImage = "localhost/muster/pause:1"

type tarFile struct {
	name string
	data []byte
}

// sandboxArchive wraps the pause program as `docker save` would. It holds no
// date, so the same program always gives the same image.
func sandboxArchive(pause []byte) ([]byte, error) {
	layer, err := tarOf(tarFile{"pause", pause})
	if err != nil {
		return nil, err
	}
	config := fmt.Appendf(nil, `{"os":"linux","architecture":%q,"config":{"User":"65535:65535","Entrypoint":["/pause"]},`+
		`"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, SandboxImage)
	return tarOf(tarFile{"layer.tar", layer}, tarFile{"config.json", config}, tarFile{"manifest.json", manifest})
}

func tarOf(files ...tarFile) ([]byte, error) {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, file := range files {
		if err := writer.WriteHeader(&tar.Header{Name: file.name, Mode: 0o755, Size: int64(len(file.data))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(file.data); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}
