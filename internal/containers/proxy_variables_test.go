package containers

import (
	"testing"

	"muster/internal/testkit"
)

func TestOnlyProxyVariablesReachContainerd(t *testing.T) {
	environ := []string{"MUSTER_TOKEN=secret", "https_proxy=a", "HTTP_PROXY=b", "NO_PROXY=c", "MUSTER_CLUSTER_PROXY=d", "NOTIFY_SOCKET=e"}
	testkit.Equal(t, ProxyVariables(environ), []string{"https_proxy=a", "HTTP_PROXY=b", "NO_PROXY=c"})
}

func TestContainerdsOwnProxyVariablesComeFirst(t *testing.T) {
	environ := []string{"https_proxy=a", "CONTAINERD_HTTPS_PROXY=b", "HTTP_PROXY=c", "NO_PROXY=d", "CONTAINERD_no_proxy=", "CONTAINERD_LOG_LEVEL=debug"}
	testkit.Equal(t, ProxyVariables(environ), []string{"HTTPS_PROXY=b", "HTTP_PROXY=c", "NO_PROXY="})
}
