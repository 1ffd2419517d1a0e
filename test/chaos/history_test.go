package chaos

import (
	"reflect"
	"testing"
	"time"
)

func TestTheCheckerTellsRightFromWrong(t *testing.T) {
	write := func(value string, at time.Duration) Operation {
		return Operation{Key: "k", Value: value, Writes: true, Sent: at, Ended: at + 1}
	}
	read := func(value string, at time.Duration) Operation {
		return Operation{Key: "k", Value: value, Sent: at, Ended: at + 1}
	}
	unanswered := write("late", 5)
	unanswered.Unanswered = true
	for name, c := range map[string]struct {
		operations []Operation
		sound      bool
	}{
		"in order":                        {[]Operation{read("", 0), write("a", 10), read("a", 20)}, true},
		"a write that lands late":         {[]Operation{unanswered, write("a", 10), read("a", 20), read("late", 30)}, true},
		"a write that never lands":        {[]Operation{unanswered, read("", 20)}, true},
		"a stale read":                    {[]Operation{write("a", 0), write("b", 10), read("a", 20)}, false},
		"a lost write":                    {[]Operation{write("a", 0), read("", 20)}, false},
		"a write that is seen, then gone": {[]Operation{unanswered, read("late", 10), read("", 20)}, false},
		"a value that nobody wrote":       {[]Operation{read("x", 0)}, false},
	} {
		if err := (&History{Operations: c.operations}).Check(); (err == nil) != c.sound {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestASeedFixesTheScheduleAndEveryKindComesUp(t *testing.T) {
	first, second, kinds := Schedule(7), Schedule(7), map[Kind]bool{}
	for range 200 {
		episode := first()
		if !reflect.DeepEqual(episode, second()) {
			t.Fatal("two runs differ")
		}
		for _, fault := range episode.Faults {
			if kinds[fault.Kind] = true; fault.Kind == OneWay && fault.Host == fault.Other {
				t.Errorf("%v is cut off from itself", fault)
			}
		}
	}
	if len(kinds) != 18 {
		t.Errorf("only %v came up", kinds)
	}
}
