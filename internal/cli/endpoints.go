package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
)

func endpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "endpoint", Aliases: []string{"endpoints"}, Short: "Manage the names and addresses by which clients reach the API",
		Example: "  muster endpoint add kube.example.com",
	}
	add := &cobra.Command{
		Use: "add ADDRESS", Args: cobra.ExactArgs(1), Short: "Add a name or an address to every server's certificate, and to new kubeconfigs and tokens",
		Example: "  muster endpoint add kube.example.com:443\n  muster endpoint add --floating 192.0.2.200",
	}
	floating := add.Flags().Bool("floating", false, "have Muster keep this LAN address on one healthy server")
	remove := &cobra.Command{
		Use: "remove ADDRESS", Aliases: []string{"rm", "delete"}, Args: cobra.ExactArgs(1), Short: "Remove an endpoint, or a name from --tls-san",
		Example: "  muster endpoint remove kube.example.com",
	}
	// It can be added again, so it does not ask; scripts may pass the flag all the same.
	console.AddYesFlag(remove)
	cmd.AddCommand(
		requesting(add, api.AddEndpoint, printEndpoints, func(args []string) (api.EndpointRequest, error) {
			endpoint, err := parseAddress(args[0])
			return api.EndpointRequest{Address: endpoint, Floating: *floating}, err
		}),
		requesting(remove, api.RemoveEndpoint, printEndpoints, firstArgument),
		reporting(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the ways to the API", Example: "  muster endpoint list"}, api.ListEndpoints, printEndpoints),
	)
	return cmd
}

func parseAddress(text string) (address.Endpoint, error) {
	endpoint, err := address.Parse(text)
	if err != nil {
		return endpoint, finding.New(finding.ConfigInvalid, "that is not an address: %v", err).WithFix("write it as HOST, HOST:PORT or [IPV6]:PORT")
	}
	return endpoint, nil
}

func printEndpoints(out io.Writer, list api.Endpoints) {
	rows := [][]string{{"ADDRESS", "KIND", "SERVER"}}
	for _, endpoint := range list.Endpoints {
		rows = append(rows, []string{endpoint.Address, endpoint.Kind, orDash(endpoint.Server)})
	}
	console.Table(out, rows)
}

func repointCommand() *cobra.Command {
	return withSettings(&cobra.Command{
		Use: "repoint ADDRESS", Args: cobra.ExactArgs(1), Short: "Give this node an address at which to find a server that has moved",
		Long:    "Give this node an address at which to find a server that has moved. The address is kept only if a\nserver of this node's own cluster answers there.",
		Example: "  muster repoint 198.51.100.10",
	}, config.Local, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		endpoint, err := parseAddress(args[0])
		if err != nil {
			return err
		}
		running, err := offline.Repoint(cmd.Context(), cfg, endpoint)
		if err != nil {
			return err
		}
		when := "at its next start"
		if running {
			when = "now"
		}
		fmt.Fprintf(cmd.OutOrStdout(), "A server of this cluster answers at %s. This node connects to it %s.\n", endpoint, when)
		return nil
	})
}
