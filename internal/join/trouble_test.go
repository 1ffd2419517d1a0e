package join

import (
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/testkit"
)

func TestOneRefusedAddressIsNoTroubleWhileAnotherMayAnswer(t *testing.T) {
	seeds := []address.Endpoint{testkit.Must(address.Parse("192.0.2.1:6443")), testkit.Must(address.Parse("[fd00::1]:6443"))}
	refused := finding.New(finding.ProxyRefused, "refused")
	for name, c := range map[string]struct {
		failed []address.Endpoint
		after  time.Duration
		want   bool
	}{
		"the other is being tried": {seeds[:1], 0, false},
		"the other stays silent":   {seeds[:1], time.Second, true},
		"both have failed":         {seeds, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := &Keeper{Client: Client{Key: pki.NewKey()}, Seeds: seeds, failures: map[address.Endpoint]error{}}
				for _, endpoint := range c.failed {
					k.setFailure(endpoint, refused)
				}
				time.Sleep(c.after)
				synctest.Wait()
				testkit.Equal(t, k.Trouble.Get() != nil, c.want)
			})
		})
	}
}
