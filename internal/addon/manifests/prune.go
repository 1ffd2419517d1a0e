package manifests

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/contract"
	"muster/internal/addon/kept"
)

// fate is what becomes of an object in a file's record.
type fate int

const (
	keep fate = iota
	// release drops it from the record, and leaves it in the cluster.
	release
	remove
	// spare leaves it in the record and in the cluster, and reports it.
	spare
)

// claims is what the files ask for.
type claims struct {
	// held are the objects that are in the record of a file which wants them.
	held map[identity][]*file
	// needed are objects that may be wanted, and the namespaces and CRDs of all that is.
	needed map[identity]bool
	// unparsed are the texts of files that are broken or disputed.
	unparsed [][]byte
	blind    bool
}

func claimsOf(files []*file, blind bool) claims {
	c := claims{held: map[identity][]*file{}, needed: map[identity]bool{}, blind: blind}
	need := func(i item) {
		c.needed[identity{Kind: "Namespace", Name: i.Namespace}] = true
		c.needed[identity{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition", Name: i.Resource + "." + i.Group}] = true
	}
	for _, f := range files {
		c.unparsed = append(c.unparsed, f.texts...)
		for _, o := range f.objects {
			i := o.item
			if i.Name != "" {
				c.held[i.identity] = append(c.held[i.identity], f)
			} else {
				// Its kind is unknown, and so is whether it has a namespace.
				version, _ := schema.ParseGroupVersion(o.apiVersion)
				i.identity = identity{Group: version.Group, Kind: o.kind, Name: o.name}
				c.needed[i.identity] = true
				i.Namespace = cmp.Or(o.namespace, "default")
				c.needed[i.identity] = true
			}
			need(i)
		}
		for _, i := range f.Objects {
			if !f.parsed && !f.off {
				need(i)
				if !f.deleted() {
					c.held[i.identity] = append(c.held[i.identity], f)
				}
			}
		}
	}
	return c
}

// deleted reports whether no server has the file any more, not even one that is away.
func (f *file) deleted() bool { return len(f.copies) == 0 && len(f.Holders) == 0 }

func (c claims) fate(f *file, i item) fate {
	holders := c.held[i.identity]
	switch {
	case slices.Contains(holders, f):
		return keep
	case len(holders) > 0:
		return release
	case !f.off && (!f.parsed || len(f.mistakes) > 0):
		return keep
	case i.Adopted:
		return release
	case c.needed[i.identity]:
		return keep
	case !f.off && (c.blind || slices.ContainsFunc(c.unparsed, func(text []byte) bool { return bytes.Contains(text, []byte(i.Name)) })):
		// It may have moved into a file that cannot be understood.
		return keep
	default:
		return remove
	}
}

// builtin reports whether the file is Muster's own. Its add-on holds no data, and must go when it is switched off.
func (f *file) builtin() bool { return strings.HasPrefix(f.File, "/") }

// fateOfLive has the last word on an object that is to be removed. live is nil if it is gone,
// and needed says whether an object that holds data depends on it.
func fateOfLive(f *file, i item, live *metav1.ObjectMeta, needed bool) fate {
	switch {
	case live == nil, i.UID != "" && i.UID != live.UID, kept.OnPurpose(live):
		return release
	case needed, kept.HoldsData(i.Group, i.Kind) && !f.builtin():
		return spare
	default:
		return remove
	}
}

// tunedChart returns the HelmChart whose values the item overrides, if it is a HelmChartConfig.
func (i item) tunedChart() (item, bool) {
	chart := item{identity: identity{i.Group, "HelmChart", i.Namespace, i.Name}, Version: i.Version, Resource: "helmcharts"}
	return chart, i.Kind == "HelmChartConfig" && kept.HoldsData(chart.Group, chart.Kind)
}

// leftover is an object that no file has called for in a while.
type leftover struct {
	item
	file *file
}

func (f *file) forget(i item) {
	f.Objects = slices.DeleteFunc(f.Objects, func(other item) bool { return other.identity == i.identity })
}

// due returns what files have dropped, in the reverse of the order in which it is made.
func (p *pass) due(wanted claims) (all []leftover) {
	for _, f := range p.files {
		for _, i := range slices.Clone(f.Objects) {
			if fate := wanted.fate(f, i); fate == release {
				f.forget(i)
			} else if fate == remove && p.lasted(i.identity, pruneDelay) {
				all = append(all, leftover{i, f})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b leftover) int { return rank(b.Kind) - rank(a.Kind) })
	return all
}

// prune deletes what files have dropped, and reports what it spares.
func (p *pass) prune(ctx context.Context) error {
	dataOwners := sync.OnceValues(func() (map[types.UID]bool, error) { return p.api.dataOwners(ctx) })
	wanted := claimsOf(p.files, p.blind)
	isNeeded := func(i item, uid types.UID) (bool, error) {
		if chart, tuned := i.tunedChart(); tuned && len(wanted.held[chart.identity]) == 0 {
			// Without its overrides, a chart that no file has any more would be upgraded to its defaults.
			live, err := kept.Find(ctx, p.api.Metadata(), chart.object())
			return live != nil, err
		}
		owners, err := dataOwners()
		return owners[uid], err
	}
	reported := map[*file][]contract.Object{}
	for _, d := range p.due(wanted) {
		live, err := kept.Find(ctx, p.api.Metadata(), d.object())
		fate := fateOfLive(d.file, d.item, live, false)
		if fate == remove {
			var needed bool
			needed, err = isNeeded(d.item, live.UID)
			fate = fateOfLive(d.file, d.item, live, needed)
		}
		if err == nil && fate == remove {
			if err = p.api.remove(ctx, d.item, live.UID); err == nil {
				p.of.Log.Info(fmt.Sprintf("deleted %s, which was of the manifest %s", d.identity, d.file.File))
			}
		}
		switch {
		case refused(err):
			d.file.mistakes = append(d.file.mistakes, mistake{0, fmt.Sprintf("%s cannot be deleted: %.600v", d.identity, err)})
		case err != nil:
			return fmt.Errorf("delete %s of %s: %w", d.identity, d.file.File, err)
		case fate == spare:
			reported[d.file] = append(reported[d.file], d.object())
		default:
			d.file.forget(d.item)
		}
	}
	for f, objects := range reported {
		p.findings["/kept/"+f.File] = kept.Finding(f.File, objects)
	}
	return nil
}
