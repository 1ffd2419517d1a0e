package manifests

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/addon/kept"
	"muster/internal/finding"
)

// mostMistakes bounds one finding's evidence.
const mostMistakes = 4

// progressInterval is how long a pass works before it says how far it has got.
const progressInterval = 3 * time.Second

// pass is one comparison of the folders with the cluster.
type pass struct {
	of      *Applier
	api     *api
	servers []*Server

	files    []*file
	waiting  map[any]time.Time
	findings map[string]*finding.Finding
	// unfinished asks for another pass, even if nothing changes.
	unfinished bool
	// blind is set if something could not be read. It may hold any object.
	blind bool
}

// file is one name, in the folders or the inventory.
type file struct {
	*record
	copies  []replica
	verdict verdict
	off     bool
	// parsed is set if objects are what the file calls for. Otherwise texts are its copies, as far as they could be read.
	parsed   bool
	objects  []*placed
	texts    [][]byte
	mistakes []mistake
}

// placed is an object, and where it lives once that is known.
type placed struct {
	object
	file *file
	item item
}

func (p *pass) run(ctx context.Context, off func(string) bool) error {
	if err := p.gather(ctx); err != nil {
		return err
	}
	for _, f := range p.files {
		if f.off = off(f.File); f.off {
			f.Holders = nil
		} else if err := p.read(ctx, f); err != nil {
			return err
		}
	}
	if err := p.place(ctx); err != nil {
		return err
	}
	if err := p.apply(ctx); err != nil {
		return err
	}
	// An object that has moved is on record in its new file before it leaves the old one's.
	if err := p.save(ctx); err != nil {
		return err
	}
	if err := p.prune(ctx); err != nil {
		return err
	}
	for _, f := range p.files {
		if len(f.mistakes) > 0 && p.lasted("refused "+f.File, refusalPatience) {
			p.blame(f, f.mistakes...)
		}
	}
	return p.save(ctx)
}

// lasted reports whether a state has held in every pass for so long, and asks for another pass.
func (p *pass) lasted(state any, patience time.Duration) bool {
	p.waiting[state], p.unfinished = cmp.Or(p.of.since[state], time.Now()), true
	return time.Since(p.waiting[state]) >= patience
}

func (p *pass) gather(ctx context.Context) error {
	records, unusable, err := loadInventory(ctx, p.api.Raw())
	if err != nil {
		return err
	}
	for name, err := range unusable {
		p.blind, p.unfinished = true, true
		p.findings["/"+name] = finding.New(finding.ManifestInvalid, "%v", err).
			WithFix("upgrade this server; or, to forget which objects that file had, run %s", finding.Command("muster", "kubectl", "-n", "kube-system", "delete", "secret", name))
	}
	copies := map[string][]replica{}
	for _, server := range p.servers {
		for _, entry := range server.Entries {
			copies[entry.Name] = append(copies[entry.Name], replica{entry, server})
			if records[entry.Name] == nil && unusable[recordName(entry.Name)] == nil {
				records[entry.Name] = &record{Format: inventoryFormat, File: entry.Name}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		p.files = append(p.files, &file{record: records[name], copies: copies[name]})
	}
	return nil
}

func (p *pass) read(ctx context.Context, f *file) error {
	var holders []string
	f.verdict, holders = choose(f.record, f.copies, p.servers)
	if f.verdict == unreadable {
		f.Holders, p.blind = holders, true
		p.blameUnreadable(f)
		return nil
	}
	for i, c := range f.copies {
		if i > 0 && c.Digest == f.copies[i-1].Digest {
			continue
		}
		text, err := c.server.Read(ctx, f.File)
		if err != nil || digestOf(text) != c.Digest {
			return fmt.Errorf("%s on %s changed or was lost while it was read", f.File, c.server.Name)
		}
		f.texts = append(f.texts, text)
	}
	if f.verdict == disputed {
		p.blameDispute(f, holders)
	}
	if f.Holders = holders; f.verdict != agreed {
		return nil
	}
	f.Digest = f.copies[0].Digest
	objects, wrong := parse(f.texts[0])
	if wrong != nil {
		p.blame(f, *wrong)
		return nil
	}
	f.parsed, f.texts = true, nil
	for _, o := range objects {
		f.objects = append(f.objects, &placed{object: o, file: f})
	}
	return nil
}

// place finds where each object lives, and adds it to its file's record.
func (p *pass) place(ctx context.Context) error {
	known := map[identity]item{}
	for _, f := range p.files {
		for _, i := range f.Objects {
			known[i.identity] = i
		}
	}
	for _, f := range p.files {
		for _, o := range f.objects {
			found, err := p.api.resolve(ctx, o.object)
			if earlier, ok := known[found.identity]; ok {
				found.Adopted, found.UID = earlier.Adopted, earlier.UID
			} else if err == nil {
				var live *metav1.ObjectMeta
				live, err = kept.Find(ctx, p.api.Metadata(), found.object())
				found.Adopted = live != nil
			}
			switch {
			case err == nil:
				o.item, known[found.identity] = found, found
				f.put(found)
			case refused(err):
				f.mistakes = append(f.mistakes, o.explain(err))
			default:
				return err
			}
		}
	}
	return nil
}

func (p *pass) save(ctx context.Context) error {
	for _, f := range p.files {
		if err := f.save(ctx, p.api.Raw()); err != nil {
			return err
		}
	}
	return nil
}

// rank puts first what other objects need. An object of a new CRD's kind follows in a later pass.
func rank(kind string) int {
	switch kind {
	case "Namespace", "CustomResourceDefinition":
		return 0
	case "ServiceAccount", "ConfigMap", "Secret", "PriorityClass", "HelmChartConfig":
		return 1
	case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService":
		return 3
	default:
		return 2
	}
}

// definitions returns one definition of each object, in the order to apply them. Of two, the later counts.
func (p *pass) definitions() (all []*placed) {
	index := map[identity]int{}
	for _, f := range p.files {
		for _, o := range f.objects {
			switch i, repeated := index[o.item.identity]; {
			case o.item.Name == "":
			case !repeated:
				index[o.item.identity], all = len(all), append(all, o)
			default:
				if earlier := all[i]; !slices.Equal(earlier.body, o.body) {
					p.blame(earlier.file, mistake{earlier.line(), fmt.Sprintf("%s is defined differently at %s:%d, which is what counts", o, f.File, o.line())})
				}
				all[i] = o
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *placed) int { return rank(a.kind) - rank(b.kind) })
	return all
}

// version is an object as it was written.
type version struct {
	digest string
	uid    types.UID
}

func (p *pass) apply(ctx context.Context) error {
	applied, written := map[identity]version{}, map[string]int{}
	defer func() { p.of.applied = applied }()
	definitions, said := p.definitions(), time.Now()
	for done, o := range definitions {
		if time.Since(said) > progressInterval {
			p.of.Log.Info(fmt.Sprintf("applying manifests: %d of %d objects are done", done, len(definitions)))
			said = time.Now()
		}
		now := p.of.applied[o.item.identity]
		if digest := digestOf(o.body); now.digest != digest {
			// An object is recorded before it is made, so that a crash cannot leave one that nobody knows of.
			if err := o.file.save(ctx, p.api.Raw()); err != nil {
				return err
			}
			uid, err := p.api.apply(ctx, o.item, o.body)
			if refused(err) {
				o.file.mistakes = append(o.file.mistakes, o.explain(err))
				continue
			} else if err != nil {
				return fmt.Errorf("apply %s of %s: %w", o, o.file.File, err)
			}
			now = version{digest, uid}
			written[o.file.File]++
		}
		applied[o.item.identity] = now
	}
	for _, f := range p.files {
		for n, i := range f.Objects {
			f.Objects[n].UID = cmp.Or(applied[i.identity].uid, i.UID)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		p.of.Log.Info(fmt.Sprintf("applied %d of the objects in the manifest %s", written[name], name))
	}
	return nil
}

func (p *pass) blame(f *file, mistakes ...mistake) {
	at := func(m mistake) string {
		if m.line == 0 {
			return f.File
		}
		return fmt.Sprintf("%s:%d", f.File, m.line)
	}
	found := finding.New(finding.ManifestInvalid, "%s: %s", at(mistakes[0]), mistakes[0].message)
	for _, m := range mistakes[1:min(len(mistakes), mostMistakes)] {
		found = found.With("also", "%s: %s", at(m), m.message)
	}
	if len(mistakes) > mostMistakes {
		found = found.With("also", "%d more", len(mistakes)-mostMistakes)
	}
	var names []string
	for _, c := range f.copies {
		names = append(names, c.server.Name)
	}
	if len(names) > 0 {
		found = found.With("file on", "%s", strings.Join(names, ", "))
	}
	p.findings[f.File] = found
}

func (p *pass) blameUnreadable(f *file) {
	for _, c := range f.copies {
		if c.Busy && p.lasted("busy "+f.File, writerPatience) {
			c.Problem = errBusy.Error()
		}
		name := f.File
		if name == "." {
			name = "the manifests folder"
		}
		if c.Problem != "" {
			p.findings[f.File] = finding.New(finding.ManifestInvalid, "%s cannot be read: %s", name, c.Problem).
				With("file on", "%s", c.server.Name).WithFix("repair or remove it; until then nothing is pruned")
		}
	}
}

func (p *pass) blameDispute(f *file, holders []string) {
	found := finding.New(finding.ManifestInvalid, "%s differs between servers, so no change to it is applied", f.File).
		WithFix("make the copies equal, or keep the file on one server only")
	for _, c := range f.copies {
		note := ""
		if c.Digest == f.Digest {
			note = ", which is applied"
		}
		found = found.With("copy", "%s has %.8s%s", c.server.Name, c.Digest, note)
	}
	for _, server := range p.servers {
		if server.Away && slices.Contains(holders, server.ID) {
			found = found.With("copy", "%s does not answer, and had %.8s, which is applied", server.Name, f.Digest)
		}
	}
	p.findings[f.File] = found
}
