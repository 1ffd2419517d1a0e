package containers

import (
	"slices"
	"strings"
)

// ProxyVariables picks the variables that image pulls need. No other child gets
// them. As in k3s, CONTAINERD_HTTPS_PROXY and its like come before the plain ones.
func ProxyVariables(environ []string) []string {
	nameOf := func(variable string) string {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return name
	}
	var chosen []string
	for _, variable := range environ {
		name, forContainerd := strings.CutPrefix(nameOf(variable), "CONTAINERD_")
		switch {
		case name != "HTTP_PROXY" && name != "HTTPS_PROXY" && name != "NO_PROXY":
		case forContainerd:
			_, value, _ := strings.Cut(variable, "=")
			chosen = append(chosen, name+"="+value)
		case !slices.ContainsFunc(environ, func(other string) bool { return nameOf(other) == "CONTAINERD_"+name }):
			chosen = append(chosen, variable)
		}
	}
	return chosen
}
