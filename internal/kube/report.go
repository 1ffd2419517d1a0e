package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
)

// HealthCondition is the Node condition that is False while the node has a finding of error severity.
const HealthCondition = "MusterHealthy"

// Reporter shows nodes' findings where kubectl looks: as Events and as a Node condition.
type Reporter struct {
	Client *Client

	shown map[string]shownHealth // by member ID and Node UID
}

type shownHealth struct {
	condition condition
	codes     []finding.Code
}

type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func conditionOf(findings []*finding.Finding) condition {
	if errs := finding.Errors(findings); len(errs) > 0 {
		return condition{HealthCondition, "False", reasonOf(errs[0].Code), messageOf(errs[0])}
	}
	return condition{HealthCondition, "True", "NoErrors", "Muster sees no error on this node"}
}

// reasonOf turns "clock-skew" into "ClockSkew", as Kubernetes writes reasons.
func reasonOf(code finding.Code) (reason string) {
	for word := range strings.FieldsFuncSeq(fmt.Sprintf("%.64s", code), func(r rune) bool { return r < 'a' || r > 'z' }) {
		reason += strings.ToUpper(word[:1]) + word[1:]
	}
	return reason
}

func messageOf(f *finding.Finding) string {
	return fmt.Sprintf("%.1000s", finding.Printable(f.Error()+"; fix: "+f.Fix))
}

// Show publishes what has changed. findingsOf reports false for a member that has told this server nothing.
func (r *Reporter) Show(ctx context.Context, members *roster.State, findingsOf func(id string) ([]*finding.Finding, bool)) (err error) {
	shown := map[string]shownHealth{}
	for _, member := range members.In(roster.Active) {
		health := r.shown[member.ID+member.NodeUID]
		if findings, known := findingsOf(member.ID); known && (member.NodeUID != "" || !wantsNode(member)) {
			if showErr := r.show(ctx, member, findings, &health); !apierrors.IsNotFound(showErr) {
				err = errors.Join(err, showErr)
			}
		}
		shown[member.ID+member.NodeUID] = health
	}
	r.shown = shown
	return err
}

func (r *Reporter) show(ctx context.Context, member *roster.Member, findings []*finding.Finding, shown *shownHealth) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var codes []finding.Code
	for _, f := range findings {
		if !slices.Contains(shown.codes, f.Code) {
			node := Reference{APIVersion: "v1", Kind: "Node", Name: member.Name, UID: member.NodeUID}
			if err := r.Client.Record(ctx, Event{About: node, Type: Warning, Reason: reasonOf(f.Code), Message: messageOf(f), Host: member.Name}); err != nil {
				return err
			}
			shown.codes = append(shown.codes, f.Code)
		}
		codes = append(codes, f.Code)
	}
	shown.codes = codes
	wanted := conditionOf(findings)
	// A server that runs no pods has no Node, and so only Events.
	if wanted == shown.condition || member.NodeUID == "" {
		return nil
	}
	now := metav1.NewTime(clock.Now())
	patch, err := json.Marshal(object{"status": object{"conditions": []any{struct {
		condition
		Heartbeat  metav1.Time `json:"lastHeartbeatTime"`
		Transition metav1.Time `json:"lastTransitionTime"`
	}{wanted, now, now}}}})
	if err != nil {
		return err
	}
	if _, err := r.Client.metadata.Resource(nodesResource).Patch(ctx, member.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
		return fmt.Errorf("set the condition of Node %s: %w", member.Name, err)
	}
	shown.condition = wanted
	return nil
}
