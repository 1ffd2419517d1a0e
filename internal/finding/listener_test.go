package finding

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
)

func TestListenerThatBlocksHoldsUpNobodyElseAndHearsAllInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heard := make(chan string)
		board := &Board{OnChange: func(f *Finding, appeared bool) { heard <- fmt.Sprint(f.Code, " ", appeared) }}
		go board.Set("disk", New(DiskFull, "no room"))
		synctest.Wait()

		changed := board.Changed()
		board.Set("disk", nil)
		board.Set("clock", New(ClockSkew, "late"))
		<-changed
		if current := board.Current(); len(current) != 1 || current[0].Code != ClockSkew {
			t.Errorf("the board has %v", current)
		}
		if all := []string{<-heard, <-heard, <-heard}; !slices.Equal(all, []string{"disk-full true", "disk-full false", "clock-skew true"}) {
			t.Errorf("the listener heard %q", all)
		}
	})
}
