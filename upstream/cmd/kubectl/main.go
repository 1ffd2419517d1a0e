// Command kubectl is upstream's kubectl, at the cluster's own version. Started under
// the name helm-action it is Helm, which shares most of kubectl's code.
package main

import (
	"os"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs of other clusters may name these providers
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/util"

	"muster/contract"
	"muster/upstream/internal/helm"
)

func main() {
	if os.Args[0] == contract.HelmProgram {
		helm.Main()
		return
	}
	// Plugins and kuberc are handled before flags are parsed, and -v should cover
	// them too. A bad level is reported by the real parse.
	_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args))
	util.CheckErr(cli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand()))
}
