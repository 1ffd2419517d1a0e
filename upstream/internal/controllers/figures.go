package controllers

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/component-base/metrics/legacyregistry"

	"muster/contract"
)

// ofTheProcess matches the figures that both components' dashboards show.
var ofTheProcess = regexp.MustCompile(`^(go|process|rest_client|kubernetes)_`)

// figures divides the one registry between the two components.
var figures = map[string]prometheus.Gatherer{
	contract.MetricsPath:          only(func(name string) bool { return !strings.HasPrefix(name, "scheduler_") }),
	contract.SchedulerMetricsPath: only(func(name string) bool { return strings.HasPrefix(name, "scheduler_") || ofTheProcess.MatchString(name) }),
}

func only(keep func(name string) bool) prometheus.GathererFunc {
	return func() ([]*dto.MetricFamily, error) {
		families, err := legacyregistry.DefaultGatherer.Gather()
		return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool { return !keep(family.GetName()) }), err
	}
}
