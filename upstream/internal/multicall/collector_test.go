package multicall

import "testing"

func TestGrowthFollowsTheLoad(t *testing.T) {
	type spell struct{ seconds, mebibytesEach, growthAtEnd int }
	for name, spells := range map[string][]spell{
		"a start, and rest":           {{3, 100, startGrowth}, {9, 1, startGrowth}, {1, 1, idleGrowth}, {100, 1, idleGrowth}},
		"a small start":               {{9, 1, startGrowth}, {1, 1, idleGrowth}},
		"load from the start":         {{29, 50, startGrowth}, {1, 50, busyGrowth}},
		"load is noticed in a second": {{10, 0, idleGrowth}, {1, 50, busyGrowth}, {9, 0, busyGrowth}, {1, 0, idleGrowth}},
		"a light load that lasts":     {{10, 0, idleGrowth}, {8, 4, idleGrowth}, {1, 4, busyGrowth}, {100, 4, busyGrowth}},
	} {
		var pace pacer
		var total uint64
		for i, s := range spells {
			var growth int
			for range s.seconds {
				total += uint64(s.mebibytesEach) << 20
				growth = pace.next(total)
			}
			if growth != s.growthAtEnd {
				t.Errorf("%s: spell %d ends at %d %%, want %d", name, i, growth, s.growthAtEnd)
			}
		}
	}
}
