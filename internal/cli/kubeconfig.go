package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
)

func kubeconfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "kubeconfig", Short: "Print a kubeconfig for use on another machine; list and revoke those handed out",
		Long:    "Print a kubeconfig. With no --user it is an administrator's. With one, it has the rights that RBAC\ngives that user and its groups, which at first is next to none.",
		Example: "  (umask 077; muster kubeconfig > muster.yaml)\n  muster kubeconfig --user ada --group developers --ttl 90d --server kube.example.com",
		PreRunE: console.KeepOutputPrivate,
	}
	server := cmd.Flags().StringP("server", "s", "", "the address to put in it, rather than this server's own")
	user := cmd.Flags().String("user", "", "the `name` that Kubernetes knows its holder by")
	groups := cmd.Flags().StringSlice("group", nil, "a `group` of that user; "+roster.AdminsGroup+" has full rights")
	lifetime := cmd.Flags().String("ttl", "365d", "how long it lasts, such as 8h or 90d")
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		request := api.KubeconfigRequest{User: strings.TrimSpace(*user)}
		for _, group := range *groups {
			request.Groups = append(request.Groups, strings.TrimSpace(group))
		}
		// An empty variable in a script must not make an administrator.
		if request.User == "" && (cmd.Flags().Changed("user") || cmd.Flags().Changed("group")) {
			return finding.New(finding.ConfigInvalid, "this kubeconfig needs a name").WithFix("add --user NAME; an administrator's takes neither --user nor --group")
		}
		const longest = 10 * api.UserLifetime
		if request.Lifetime, err = clock.ParseSpan(*lifetime); err != nil || request.Lifetime < time.Second || request.Lifetime > longest {
			return finding.New(finding.ConfigInvalid, "--ttl %.32q is not a lifetime from 1s to 3650d", *lifetime).WithFix("write it as 30m, 8h or 90d")
		}
		if cmd.Flags().Changed("server") {
			endpoint, err := parseAddress(*server)
			if err != nil {
				return err
			}
			request.Server = append(request.Server, endpoint)
		}
		text, err := ask(cmd, api.MakeKubeconfig, request)
		fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	}
	revoke := &cobra.Command{
		Use: "revoke ID|USER", Args: cobra.ExactArgs(1), Short: "End a kubeconfig, or all of a user's, with their open connections",
		Example: "  muster kubeconfig revoke 5be0c1d27a94f310\n  muster kubeconfig revoke ada",
	}
	// Another can be made, so it does not ask; scripts may pass the flag all the same.
	console.AddYesFlag(revoke)
	cmd.AddCommand(
		reporting(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the kubeconfigs that were handed out", Example: "  muster kubeconfig list"}, api.ListKubeconfigs, printKubeconfigs),
		requesting(revoke, api.RevokeKubeconfigs, printKubeconfigs, firstArgument),
	)
	return cmd
}

func printKubeconfigs(out io.Writer, list api.Kubeconfigs) {
	rows := [][]string{{"ID", "USER", "GROUPS", "STATE", "EXPIRES", "FILE ON"}}
	for _, k := range list.Kubeconfigs {
		rows = append(rows, []string{k.ID, k.User, orDash(strings.Join(k.Groups, ", ")), k.State, clock.Stamp(k.Expires), orDash(k.Server)})
	}
	console.Table(out, rows)
}
