// Package e2e tests the real binary on lab hosts. The tests need root and the
// build tag e2e.
package e2e
