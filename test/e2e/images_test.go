//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"muster/test/harness"
	"muster/test/workload/image"
)

func droppedArchiveIsImportedAndPinned(t *testing.T, c *harness.Cluster) {
	const name = "localhost/muster/dropped:1"
	path := filepath.Join(t.TempDir(), "dropped.tar")
	c.Must(image.Build(path, name))
	archive, err := os.ReadFile(path)
	c.Must(err)
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err = writer.Write(archive)
	c.Must(errors.Join(err, writer.Close()))

	a2 := c.On("a2")
	a2.WriteFile("/var/lib/muster/images/dropped.tar.gz", compressed.String(), 0o644)
	c.Eventually("the image is imported and pinned", func() error {
		var list struct {
			Images []struct {
				RepoTags []string
				Pinned   bool
			}
		}
		c.Must(json.Unmarshal([]byte(a2.Output("muster", "crictl", "images", "-o", "json")), &list))
		for _, listed := range list.Images {
			if slices.Contains(listed.RepoTags, name) && listed.Pinned {
				return nil
			}
		}
		return fmt.Errorf("the images are %+v", list.Images)
	})
	pod := c.RunPod(a2, image.Pod{Name: "dropped", Image: name})
	c.WantAnswer(pod.Name(), a2, pod.URL())
}
