package join

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
)

func (k *Keeper) setFailure(endpoint address.Endpoint, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil && k.failures[endpoint] == nil {
		return
	}
	if k.failures[endpoint] = err; err == nil {
		delete(k.failures, endpoint)
	}
	// A tombstone is final, so one server's word outweighs the others, which may only be behind.
	if finding.Is(err, finding.NodeRemoved) {
		k.removed = err
	}
	k.publishTrouble()
}

// failureAt returns the most telling of the endpoints' failures, or nil.
func (k *Keeper) failureAt(endpoints []address.Endpoint) error {
	var errs []error
	for _, endpoint := range endpoints {
		if err := k.failures[endpoint]; err != nil {
			errs = append(errs, err)
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return mostTelling(errs)
}

// mayYetAnswer gives the endpoints that have not failed a moment, since one that is refused fails sooner than another attaches.
func (k *Keeper) mayYetAnswer(all []address.Endpoint, failure error) bool {
	const moment = time.Second
	if failure == nil {
		k.failingSince = time.Time{}
		return false
	}
	if k.failingSince.IsZero() {
		k.failingSince = time.Now()
		time.AfterFunc(moment, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.publishTrouble()
		})
	}
	return !fromServer(failure) && time.Since(k.failingSince) < moment && slices.ContainsFunc(all, func(other address.Endpoint) bool { return k.failures[other] == nil })
}

func (k *Keeper) publishTrouble() {
	var trouble error
	missing := map[string]error{}
	if len(k.links) > 0 {
		k.failingSince = time.Time{}
	} else {
		all, _ := k.endpoints()
		if trouble = k.failureAt(all); k.mayYetAnswer(all, trouble) {
			trouble = nil
		} else if trouble != nil && !fromServer(trouble) {
			trouble = finding.From(trouble).With("servers", "no server answers at any known address")
			if finding.Is(trouble, finding.NameUnresolved, finding.NoRoute, finding.PortFiltered) {
				f := finding.From(trouble)
				trouble = f.WithFix("%s; if the servers have moved, run %s", f.Fix, finding.Command("muster", "repoint", "ADDRESS"))
			}
		}
	}
	for _, server := range k.View.Get().Servers(k.self()) {
		if _, linked := k.links[server.ID]; !linked && len(k.links) > 0 {
			missing[server.ID] = k.failureAt(server.Endpoints())
		}
	}
	k.Trouble.Set(cmp.Or(k.removed, trouble))
	k.Missing.Set(missing)
}
