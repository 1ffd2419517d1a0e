package version_test

import (
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/internal/version"
)

func TestSkewPolicy(t *testing.T) {
	const server = "v1.37.2"
	for _, node := range []string{server, "v1.37.9", "1.36", "v1.34.0", "v1.34.1+build", "v1.37.0-rc.1"} {
		testkit.OK(t, version.Skew(node, server))
	}
	for node, fix := range map[string]string{
		"v1.38.0":  "upgrade the servers first, to Kubernetes 1.38",
		"v2.0.0":   "upgrade the servers first",
		"v1.33.99": "upgrade this node first, to Kubernetes 1.34 or later",
		"v1.4.0":   "upgrade this node first",
		"":         "unmodified",
		"latest":   "unmodified",
	} {
		err := version.Skew(node, server)
		testkit.Code(t, err, finding.VersionSkew)
		testkit.Contains(t, finding.From(err).Fix, fix)
	}
}

func TestBuildWithoutAPayloadFitsItself(t *testing.T) {
	testkit.OK(t, version.Skew(version.Kubernetes, version.Current().Kubernetes))
}

func TestServersMayDifferByOneMinorEitherWay(t *testing.T) {
	for other, fits := range map[string]bool{"v1.36.0": true, "v1.37.9": true, "v1.38.0": true, "v1.35.9": false, "v1.39.0": false, "v2.37.0": false, "": false} {
		if err := version.ServerSkew(other, "v1.37.2"); (err == nil) != fits {
			t.Errorf("%q beside v1.37.2: %v", other, err)
		}
	}
}

func TestEtcdGoesForwardByOneMinorAtMost(t *testing.T) {
	for has, refused := range map[string]bool{"": false, "3.7.0": false, "3.6.0": false, "3.5.0": true, "3.8.0": true} {
		if got := version.EtcdStep("s1", has, "v3.7.4"); (got != nil) != refused {
			t.Errorf("from %q: got %v", has, got)
		}
	}
}
