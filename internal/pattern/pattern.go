// Package pattern puts off compiling a regular expression. One that counts its repeats, as {1,253} does, takes
// hundreds of kilobytes, which every node would hold for good though most never use it.
package pattern

import (
	"regexp"
	"sync"
)

// Lazy returns what gives the expression, compiled at the first call.
func Lazy(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
