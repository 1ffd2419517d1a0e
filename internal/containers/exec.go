package containers

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Exec runs a command in a pod's container, for as long as the limit. It does nothing if that container is not running.
func (r Runtime) Exec(ctx context.Context, podUID, container string, command []string, limit time.Duration) error {
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	client := cri.NewRuntimeServiceClient(conn)
	listed, err := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		State:         &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{podUIDLabel: podUID, "io.kubernetes.container.name": container},
	}})
	if err != nil {
		return r.notRunning(err.Error())
	} else if len(listed.GetContainers()) == 0 {
		return nil
	}
	reply, err := client.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: listed.GetContainers()[0].GetId(), Cmd: command, Timeout: int64(limit.Seconds())})
	// What it prints may hold a secret, and goes nowhere.
	if err == nil && reply.GetExitCode() != 0 {
		err = fmt.Errorf("exit status %d", reply.GetExitCode())
	} else if err != nil {
		err = fmt.Errorf("%.300s", status.Convert(err).Message())
	}
	return err
}
