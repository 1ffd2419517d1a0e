package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"muster/internal/address"
	"muster/internal/finding"
)

// byProgress orders the verdicts by how near the attempt came to the server.
var byProgress = []finding.Code{finding.ConnectionRefused, finding.PortFiltered, finding.NoRoute, finding.Unknown}

func classify(err error) (code finding.Code, reason string) {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ECONNREFUSED, unix.ECONNRESET:
		return finding.ConnectionRefused, "refused"
	case unix.EACCES, unix.EPERM:
		return finding.PortFiltered, errProhibited.Error()
	case unix.EHOSTUNREACH, unix.EHOSTDOWN:
		return finding.NoRoute, "nothing answers for that address, or a router has no way to it"
	case unix.ENETUNREACH, unix.ENETDOWN, unix.EINVAL: // A blackhole route gives EINVAL.
		return finding.NoRoute, "no route leads to its network"
	case unix.EADDRNOTAVAIL, unix.EAFNOSUPPORT:
		return finding.NoRoute, "this machine has no address to connect from"
	}
	if errors.Is(err, errProhibited) {
		return finding.PortFiltered, errProhibited.Error()
	}
	// A race cancels the attempts that are still unanswered when it ends.
	if isTimeout(err) || errors.Is(err, context.Canceled) {
		return finding.PortFiltered, "no answer"
	}
	return finding.Unknown, err.Error()
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// diagnose explains one or more failures by the one that came nearest.
func diagnose(target address.Endpoint, failures []failure) *finding.Finding {
	progress := func(f failure) int {
		code, _ := classify(f.err)
		return slices.Index(byProgress, code)
	}
	slices.SortFunc(failures, func(a, b failure) int { return cmp.Or(cmp.Compare(progress(a), progress(b)), a.to.Compare(b.to)) })
	var verdict *finding.Finding
	switch code, reason := classify(failures[0].err); code {
	case finding.ConnectionRefused:
		verdict = finding.New(code, "nothing listens at %s", target)
	case finding.PortFiltered:
		verdict = finding.New(code, "connections to %s do not get through", target).
			WithFix("allow TCP to port %d in every firewall on the way to %s, and check that the machine is on", target.Port(), target.Host())
	case finding.NoRoute:
		verdict = finding.New(code, "there is no route to %s", target)
	default:
		verdict = finding.New(code, "cannot connect to %s: %s", target, reason)
	}
	for _, f := range failures {
		_, reason := classify(f.err)
		verdict = verdict.With("tried", "%s: %s", f.to, reason)
	}
	return verdict
}
