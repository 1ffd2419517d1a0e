package finding

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"muster/internal/latest"
)

// Board holds what is wrong now. Each source owns one slot and overwrites it on
// every attempt, so a finding is announced when it appears and when it clears,
// not on every retry. The zero value is ready to use.
type Board struct {
	// OnChange is called as a finding becomes visible or stops being wrong: in order,
	// and never under the board's lock. Set it before the first Set.
	OnChange func(f *Finding, appeared bool)

	changed   latest.Value[struct{}]
	mu        sync.Mutex
	slots     map[string]*Finding
	announced map[string]*Finding
	symptoms  map[string]bool
	// untold are the changes that OnChange has yet to hear of, and telling is set while some Set is passing them on.
	untold  []change
	telling bool
}

type change struct {
	finding  *Finding
	appeared bool
}

// Changed implements latest.Signal, for the changes that OnChange hears of.
func (b *Board) Changed() <-chan struct{} { return b.changed.Changed() }

// Set records the outcome of a source's latest attempt; nil clears its slot.
func (b *Board) Set(source string, err error) { b.set(source, err, false) }

// SetAll is Set for a source that may have several findings at once, joined in err. Each has a slot of its own.
func (b *Board) SetAll(source string, err error) {
	prefix, standing := source+"\x00", map[string]bool{}
	for _, f := range All(err) {
		standing[prefix+f.Summary] = true
		b.Set(prefix+f.Summary, f)
	}
	b.mu.Lock()
	slots := slices.Sorted(maps.Keys(b.slots))
	b.mu.Unlock()
	for _, slot := range slots {
		if strings.HasPrefix(slot, prefix) && !standing[slot] {
			b.Set(slot, nil)
		}
	}
}

// SetSymptom is Set for a finding that shows only while no other source has one of its code, since that would know more.
func (b *Board) SetSymptom(source string, err error) { b.set(source, err, true) }

func (b *Board) set(source string, err error, symptom bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.record(source, err, symptom)
	if b.telling {
		return
	}
	for b.telling = true; len(b.untold) > 0; {
		next := b.untold[0]
		b.untold = b.untold[1:]
		b.mu.Unlock()
		b.OnChange(next.finding, next.appeared)
		b.mu.Lock()
	}
	b.telling = false
}

func (b *Board) record(source string, err error, symptom bool) {
	if b.slots == nil {
		b.slots, b.announced, b.symptoms = map[string]*Finding{}, map[string]*Finding{}, map[string]bool{}
	}
	if err == nil {
		delete(b.slots, source)
		delete(b.symptoms, source)
	} else {
		b.slots[source], b.symptoms[source] = From(err), symptom
	}
	if old := b.announced[source]; old != nil && (err == nil || b.slots[source].Code != old.Code) {
		delete(b.announced, source)
		if slices.ContainsFunc(slices.Collect(maps.Values(b.announced)), func(other *Finding) bool { return other.Code == old.Code }) {
			// The code has not cleared while another source has it.
			b.changed.Set(struct{}{})
		} else {
			b.notify(old, false)
		}
	}
	visible := b.visible()
	for _, name := range slices.Sorted(maps.Keys(b.slots)) {
		if f := b.slots[name]; b.announced[name] == nil && slices.Contains(visible, f) {
			b.announced[name] = f
			b.notify(f, true)
		}
	}
}

func (b *Board) notify(f *Finding, appeared bool) {
	if b.OnChange != nil {
		b.untold = append(b.untold, change{f, appeared})
	}
	b.changed.Set(struct{}{})
}

// Current returns the visible findings, worst first.
func (b *Board) Current() []*Finding {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.visible()
}

func (b *Board) visible() []*Finding {
	var shown, symptoms []*Finding
	for _, source := range slices.Sorted(maps.Keys(b.slots)) {
		if f := b.slots[source]; b.symptoms[source] {
			symptoms = append(symptoms, f)
		} else if !slices.ContainsFunc(shown, f.Same) {
			shown = append(shown, f)
		}
	}
	for _, f := range symptoms {
		if !slices.ContainsFunc(shown, func(other *Finding) bool { return other.Code == f.Code }) {
			shown = append(shown, f)
		}
	}
	return Causes(shown)
}

// Causes drops each of one node's findings that is a declared symptom of another
// of its errors, and sorts the rest, worst first.
func Causes(findings []*Finding) []*Finding {
	causes := []*Finding{}
	for _, f := range findings {
		explains := func(other *Finding) bool {
			declared, _ := Lookup(other.Code)
			return other.Severity == Error && slices.Contains(declared.Hides, f.Code)
		}
		if !slices.ContainsFunc(findings, explains) {
			causes = append(causes, f)
		}
	}
	Sort(causes)
	return causes
}

// Sort puts the worst first.
func Sort(findings []*Finding) {
	slices.SortStableFunc(findings, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Summary, b.Summary))
	})
}
