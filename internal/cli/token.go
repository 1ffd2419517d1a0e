package cli

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Create, list and revoke the tokens that admit machines", Example: "  muster token create --print-join-command"}
	list := reporting(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List tokens and shared secrets, without their secrets", Example: "  muster token list -o json",
	}, api.ListTokens, printTokens)
	show := requesting(&cobra.Command{
		Use: "show ID", Args: cobra.ExactArgs(1), Short: "Show how far the latest machine has got with a token", Example: "  muster token show 3f9a1c07be",
	}, api.GetArrival, printArrival, firstArgument)
	cmd.AddCommand(tokenCreateCommand(), list, show, tokenRevokeCommand())
	return cmd
}

func tokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Short: "Make a token, and print it alone on standard output",
		Example: "  muster token create --print-join-command\n  muster token create --ttl 7d --uses 10\n  muster token create --role server --uses 2",
		PreRunE: console.KeepOutputPrivate,
	}
	role := cmd.Flags().String("role", string(roster.Agent), "what the token admits: agent or server")
	lifetime := cmd.Flags().String("ttl", "24h", "how long it lasts, such as 30m, 24h or 7d; 0 is for ever")
	uses := cmd.Flags().Uint16("uses", 0, "how many machines it admits; 0 is any number (default 1 for servers, any number for agents)")
	asCommand := cmd.Flags().Bool("print-join-command", false, "print the whole command to run on the new machine")
	kubeadm := cmd.Flags().Bool("kubeadm", false, "print a command by which a stock kubeadm joins as a worker")
	return requesting(cmd, api.CreateToken, func(out io.Writer, created api.NewToken) {
		if *asCommand || *kubeadm {
			fmt.Fprintln(out, created.JoinCommand)
		} else {
			fmt.Fprintln(out, created.Text)
		}
	}, func([]string) (request api.TokenRequest, err error) {
		if request.Role, err = roster.ParseRole(*role); err != nil {
			return request, finding.New(finding.ConfigInvalid, "--role: %v", err)
		}
		request.Uses, request.Kubeadm = new(roster.DefaultUses(request.Role)), *kubeadm
		if cmd.Flags().Changed("uses") {
			request.Uses = new(int(*uses))
		}
		request.Lifetime, err = parseLifetime(*lifetime)
		return request, err
	})
}

func parseLifetime(text string) (time.Duration, error) {
	lifetime, err := clock.ParseSpan(text)
	if err != nil || lifetime < 0 {
		return 0, finding.New(finding.ConfigInvalid, "--ttl %.32q is not a lifetime", text).WithFix("write it as 30m, 24h or 7d, or 0 for a token that never expires")
	}
	return lifetime, nil
}

func printTokens(out io.Writer, list api.Tokens) {
	rows := [][]string{{"ID", "ROLE", "STATE", "USES", "CREATED", "EXPIRES"}}
	for _, token := range list.Tokens {
		uses, expires := strconv.Itoa(token.Uses), "never"
		if token.MaxUses > 0 {
			uses += " of " + strconv.Itoa(token.MaxUses)
		}
		if !token.Expires.IsZero() {
			expires = clock.Stamp(token.Expires)
		}
		rows = append(rows, []string{token.ID, token.Role, token.State, uses, clock.Stamp(token.Created), expires})
	}
	console.Table(out, rows)
}

func tokenRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke ID|TOKEN", Aliases: []string{"delete"}, Args: cobra.ExactArgs(1),
		Short:   "End a token or a shared secret; nodes that joined with it stay",
		Example: "  muster token revoke 3f9a1c07be\n  muster token revoke shared",
	}
	// Nothing is lost by it, so it does not ask; scripts may pass the flag all the same.
	console.AddYesFlag(cmd)
	return requesting(cmd, api.RevokeToken, func(out io.Writer, revoked api.Token) {
		fmt.Fprintf(out, "Token %s is revoked. Nodes that joined with it are unaffected.\n", revoked.ID)
	}, firstArgument)
}
