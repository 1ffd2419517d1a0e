package migrate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Image is one that an old node was given as an archive, and that no registry may have.
type Image struct {
	Name  string `json:"name"`
	Node  string `json:"node"`
	Bytes int64  `json:"bytes"`
}

const (
	imagePrefix = "migrated-"
	// A node of k3s may have Docker's containerd too.
	ctrFunction = `ctr() { if [ -S /run/k3s/containerd/containerd.sock ]; then k3s ctr --namespace k8s.io "$@"; else command ctr --namespace k8s.io "$@"; fi; }` + "\n"
	// listScript prints the images, a line of dashes, and the content that has come from a registry.
	listScript   = ctrFunction + `ctr images list; echo ---; ctr content list | awk '/containerd.io\/distribution.source/ {print $1}'`
	exportScript = ctrFunction + `ctr images export - "$1"`
	// A hidden name keeps the node from importing half of it.
	receiveScript = `mkdir -p -m 700 "$(dirname "$(dirname "$1")")" "$(dirname "$1")"; cat >"$1"`
	publishScript = `tar -t -f "$1" index.json >/dev/null; sync; mv "$1" "$2"`
)

// fullName is the name under which containerd has an image that a pod names so.
func fullName(image string) string {
	name, digest, pinned := strings.Cut(image, "@")
	if first, _, nested := strings.Cut(name, "/"); !nested || !strings.ContainsAny(first, ".:") && first != "localhost" {
		name = "docker.io/" + name
	}
	if rest, isHub := strings.CutPrefix(name, "docker.io/"); isHub && !strings.Contains(rest, "/") {
		name = "docker.io/library/" + rest
	}
	colon := strings.LastIndexByte(name, ':')
	switch tagged := colon > strings.LastIndexByte(name, '/'); {
	case pinned && tagged:
		return name[:colon] + "@" + digest
	case pinned:
		return name + "@" + digest
	case tagged:
		return name
	}
	return name + ":latest"
}

// imagesInUse says of each whether a pod refuses to pull it.
func (p *Plan) imagesInUse() map[string]bool {
	used := map[string]bool{}
	for _, o := range slices.Concat(p.byFate[moves], p.byFate[remade]) {
		for _, container := range o.containers() {
			name := fullName(text(container, "image"))
			used[name] = used[name] || container["imagePullPolicy"] == "Never"
		}
	}
	return used
}

// unpullable reads listScript's output. k3s marks what it imports as if a registry had it, and pins it.
func unpullable(node, listing string, used map[string]bool) (images []Image) {
	listed, pulled, _ := strings.Cut(listing, "---")
	for line := range strings.Lines(listed) {
		const name, digest, amount, unit = 0, 2, 3, 4
		words := strings.Fields(line)
		if len(words) <= unit {
			continue
		}
		if never, isUsed := used[words[name]]; isUsed && (never || !strings.Contains(pulled, words[digest]) || strings.Contains(line, "pinned=pinned")) {
			size, _ := humanize.ParseBytes(words[amount] + words[unit])
			images = append(images, Image{words[name], node, int64(size)})
		}
	}
	return images
}

func (c *carrier) findImages(ctx context.Context, node string) error {
	used := c.plan.imagesInUse()
	if len(used) == 0 {
		return nil
	}
	var listing string
	sh, err := c.from(ctx, node)
	if err == nil {
		listing, err = sh.output(ctx, listScript)
	}
	if err != nil {
		c.plan.warn("the images of "+node+" cannot be listed, which takes containerd's ctr there, so its pods' images will be pulled", "import those that no registry has with muster images import")
		return ctx.Err()
	}
	c.plan.Images = append(c.plan.Images, unpullable(node, listing, used)...)
	return nil
}

// copyImages puts them into the new nodes' drop folders. One that cannot be exported may yet be pulled, so it stops nothing.
func (c *carrier) copyImages(ctx context.Context, on ground, architectureOf func(newNode string) string) error {
	for _, image := range c.plan.Images {
		node := c.plan.nodeFor(image.Node)
		old, _ := c.plan.old.get("Node", "", image.Node)
		if has := text(old.Object, "status", "nodeInfo", "architecture"); !c.plan.InPlace && has != architectureOf(node) {
			c.plan.warn(fmt.Sprintf("the image %s is for %s, and %s is not", image.Name, has, node), "build it for the new machine, and import it")
			continue
		}
		from, err := c.from(ctx, image.Node)
		if err != nil {
			return err
		}
		to, err := c.to(ctx, node)
		if err != nil {
			return err
		}
		folder, name := c.plan.foldersOf(node, on).Images, fmt.Sprintf("%s%.8x.tar", imagePrefix, sha256.Sum256([]byte(image.Name)))
		c.progress(fmt.Sprintf("copying the image %s from %s to %s", image.Name, image.Node, node))
		hidden := filepath.Join(folder, "."+name)
		if err = pour(ctx, from, []string{exportScript, image.Name}, to, []string{receiveScript, hidden}); err == nil {
			_, err = to.output(ctx, publishScript, hidden, filepath.Join(folder, name))
		}
		if err != nil {
			_, _ = to.output(ctx, `rm -f "$1"`, hidden)
			c.plan.Findings = append(c.plan.Findings, leftBehind(err, "the image "+image.Name+" cannot be exported on "+image.Node, "import it with muster images import, unless a registry has it"))
		}
	}
	return ctx.Err()
}
