// Package latest shares a changing value, so that loops wake on events and not on polls.
package latest

import (
	"context"
	"sync"
)

// Value holds the newest T. Readers may miss values in between, never the last.
// The zero value is ready to use.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// Get returns the value.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Changed returns a channel that closes at the next Set. Call it before Get.
func (v *Value[T]) Changed() <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.changed
}

// Set replaces the value and wakes the readers.
func (v *Value[T]) Set(value T) { v.Update(func(T) T { return value }) }

// Update is Set for a value that depends on the old one.
func (v *Value[T]) Update(change func(T) T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.value = change(v.value)
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// Await returns the first value that satisfies ok.
func (v *Value[T]) Await(ctx context.Context, ok func(T) bool) (T, error) {
	for {
		changed := v.Changed()
		value := v.Get()
		if ok(value) {
			return value, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

// True is Await's condition for a Value[bool].
func True(value bool) bool { return value }

// Signal is anything whose changes can wake a loop.
type Signal interface{ Changed() <-chan struct{} }

// View is a Value as its readers get it. A Value has one writer.
type View[T any] interface {
	Signal
	Get() T
	Await(ctx context.Context, ok func(T) bool) (T, error)
}

// Change is Set, unless the value is that already.
func Change[T comparable](v *Value[T], value T) {
	if v.Get() != value {
		v.Set(value)
	}
}

// Until returns a context that ends once the value satisfies ends.
func Until[T any](ctx context.Context, v View[T], ends func(T) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = v.Await(ctx, ends)
		cancel()
	}()
	return ctx, cancel
}
