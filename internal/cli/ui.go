package cli

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/ui"
	"muster/internal/wire"
)

func uiCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ui", Short: "Serve the dashboard on loopback, and print a link that opens it once",
		Long: "Serve the dashboard on loopback, and print a link that opens it once. As root on a server it asks\n" +
			"that server. Anywhere else it goes through the Kubernetes API, with the rights of a kubeconfig.",
		Example: "  muster ui\n  muster ui --kubeconfig cluster.kubeconfig",
		PreRunE: console.KeepOutputPrivate,
	}
	port := cmd.Flags().Uint16("port", 9480, "the port on 127.0.0.1; 0 picks a free one, as does the default if it is taken")
	kubeconfig := cmd.Flags().String("kubeconfig", "", "use this `file`, rather than this machine's server or what kubectl would use")
	contextName := cmd.Flags().String("context", "", "use this context of the kubeconfig")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, via := api.LocalCaller(state.NewPaths(state.DefaultDataDir)), "this server"
		if *kubeconfig+*contextName != "" || !runsServer(cmd) {
			var err error
			if call, via, err = ui.Remote(*kubeconfig, *contextName); err != nil {
				return err
			}
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		at := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), *port)
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		if err != nil && !cmd.Flags().Changed("port") {
			listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(at.Addr(), 0)))
		}
		if err != nil {
			return finding.New(finding.PortInUse, "the dashboard cannot listen on %s", at).With("error", "%v", err).WithFix("choose another with --port")
		}
		dashboard, bound := ui.New(call, via), listener.Addr().(*net.TCPAddr).Port
		fmt.Fprintf(cmd.ErrOrStderr(), "The dashboard runs until Ctrl-C, and asks %s. This link works once.\n"+
			"For a browser on another machine, first run there: ssh -L %d:127.0.0.1:%[2]d THIS-MACHINE\n\n", finding.Printable(via), bound)
		fmt.Fprintln(cmd.OutOrStdout(), dashboard.Link(listener.Addr()))
		return dashboard.Serve(ctx, listener)
	}
	return cmd
}

func runsServer(cmd *cobra.Command) bool {
	status, err := ask(cmd, api.GetStatus, wire.None{})
	return err == nil && status.Node.Role == roster.Server
}
