// Package sharing stands between the kubelet and containerd, in containerd's process. Before a pull it looks whether a server
// has imported the image, and else takes what layers it can from the node's neighbours. containerd then does the rest as ever.
//
// It is no registry mirror, since containerd reports a mirror's miss in place of the registry's own error.
package sharing

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/distribution/reference"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"muster/contract"
	"muster/upstream/internal/node/images"
)

// largestMessage is the kubelet's own limit.
const largestMessage = 16 << 20

// service is the CRI's image service.
type service struct {
	cri.UnimplementedImageServiceServer
	config     contract.ImageSharing
	containerd cri.ImageServiceClient
	client     *containerd.Client
	members    members
	shelf      *shelf
	// silent has when each neighbour last failed to answer in time.
	silent sync.Map
}

// Start serves for as long as the process lives. It takes a contract.ImageSharing.
func Start(configText string) error {
	var config contract.ImageSharing
	if err := json.Unmarshal([]byte(configText), &config); err != nil {
		return err
	}
	// It connects at the first call, which may come before containerd listens.
	conn, err := grpc.NewClient("unix://"+config.Containerd, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}, MinConnectTimeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(largestMessage), grpc.WaitForReady(true)))
	if err != nil {
		return err
	}
	client, err := containerd.NewWithConn(conn)
	if err != nil {
		return err
	}
	s := &service{
		config: config, containerd: cri.NewImageServiceClient(conn), client: client, members: membersAt(config.Members),
		shelf: &shelf{records: client.ImageService(), content: client.ContentStore(), server: config.Server},
	}
	forKubelet := grpc.NewServer(grpc.ReadBufferSize(0), grpc.WriteBufferSize(0))
	cri.RegisterImageServiceServer(forKubelet, s)
	forMembers := &http.Server{Handler: s.shelf.routes(), ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return inCRI(context.Background()) }}
	return cmp.Or(serve(config.Kubelet, forKubelet.Serve), serve(config.Shelf, forMembers.Serve))
}

func serve(socket string, run func(net.Listener) error) error {
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err == nil {
		go func() {
			fmt.Fprintln(os.Stderr, "sharing images:", run(listener))
			os.Exit(1)
		}()
	}
	return err
}

func inCRI(ctx context.Context) context.Context {
	return namespaces.WithNamespace(ctx, images.Namespace)
}

func (s *service) PullImage(ctx context.Context, request *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	name, err := reference.ParseDockerRef(request.GetImage().GetImage())
	if err != nil {
		return s.containerd.PullImage(ctx, request)
	}
	// What is fetched here has no name yet, and would be collected.
	leased, release, err := s.client.WithLease(inCRI(ctx))
	if err != nil {
		return nil, err
	}
	defer func() { _ = release(context.WithoutCancel(leased)) }() // it also expires by itself

	imported, err := s.takeImported(leased, name, s.members.sources(ctx, "/").Servers)
	unfit, isUnfit := errors.AsType[otherPlatform](err)
	switch {
	case imported != "":
		return &cri.PullImageResponse{ImageRef: imported}, nil
	case err != nil && !isUnfit:
		return nil, fmt.Errorf("%s has been imported on a server, and cannot be fetched from there: %w", name, err)
	}
	isPublic := request.GetAuth() == nil && isAnonymous(s.config.HostsDirs, reference.Domain(name))
	if isPublic {
		defer s.takeFromNeighbours(leased, name.String(), s.members.sources(ctx, contract.WithNeighbours).Neighbours)()
	}
	reply, err := s.containerd.PullImage(ctx, request)
	if err == nil && isPublic {
		s.shelf.publish(leased, name.String(), reply.GetImageRef())
	}
	if failure := status.Convert(err); err != nil && isUnfit {
		err = status.Errorf(failure.Code(), "%v; and from the registry: %s", unfit, failure.Message())
	}
	return reply, err
}

func (s *service) ListImages(ctx context.Context, request *cri.ListImagesRequest) (*cri.ListImagesResponse, error) {
	return s.containerd.ListImages(ctx, request)
}

func (s *service) StreamImages(request *cri.StreamImagesRequest, to grpc.ServerStreamingServer[cri.StreamImagesResponse]) error {
	from, err := s.containerd.StreamImages(to.Context(), request)
	for err == nil {
		var part *cri.StreamImagesResponse
		if part, err = from.Recv(); err == nil {
			err = to.Send(part)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *service) ImageStatus(ctx context.Context, request *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	return s.containerd.ImageStatus(ctx, request)
}

func (s *service) RemoveImage(ctx context.Context, request *cri.RemoveImageRequest) (*cri.RemoveImageResponse, error) {
	return s.containerd.RemoveImage(ctx, request)
}

func (s *service) ImageFsInfo(ctx context.Context, request *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	return s.containerd.ImageFsInfo(ctx, request)
}
