package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/wire"
)

// RemotePath is where the Kubernetes API offers operations, to callers whom RBAC allows that URL.
const RemotePath = contract.OperationsPath

// RefusedStatus is the HTTP status of a reply that is a finding.
const RefusedStatus = http.StatusUnprocessableEntity

// remoteMethods lists the operations that go beyond the control socket. Those that change something take
// POST, so that RBAC can tell them apart. None takes a path on the server, or returns one of the cluster's keys.
var remoteMethods = map[string]string{
	string(GetStatus): http.MethodGet, string(ListMembers): http.MethodGet, string(ProbeCluster): http.MethodGet,
	string(GetHistory): http.MethodGet, string(GetArrival): http.MethodGet, string(ListTokens): http.MethodGet, string(ListBackups): http.MethodGet,
	string(WeighRemoval): http.MethodGet, string(GetUpgrade): http.MethodGet,
	string(CreateToken): http.MethodPost, string(RevokeToken): http.MethodPost,
	string(RemoveMember): http.MethodPost, string(ReplaceMember): http.MethodPost,
	string(TakeBackup): http.MethodPost, string(VerifyBackup): http.MethodPost,

	string(ListVolumes): http.MethodGet, string(ListVolumeBackups): http.MethodGet, string(WeighVolumeJob): http.MethodGet, string(FollowVolumeJob): http.MethodGet,
	string(backUpVolume): http.MethodPost, string(restoreVolume): http.MethodPost, string(moveVolume): http.MethodPost,
}

// Caller performs an operation, of which request and reply are the JSON.
type Caller func(ctx context.Context, method, operation string, request json.RawMessage) (reply json.RawMessage, err error)

// LocalCaller asks the node on this machine.
func LocalCaller(paths state.Paths) Caller {
	return func(ctx context.Context, _, operation string, request json.RawMessage) (json.RawMessage, error) {
		return Operation[json.RawMessage, json.RawMessage](operation).Call(ctx, paths, request)
	}
}

// ServeHTTP takes the operation from the end of the path. The request is the body of a POST, or the parameter "request" of a GET.
func (call Caller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	reply, err := call.answer(w, r)
	if err != nil {
		w.WriteHeader(RefusedStatus)
		reply, _ = json.Marshal(finding.From(err))
	}
	_, _ = w.Write(reply)
}

func (call Caller) answer(w http.ResponseWriter, r *http.Request) (json.RawMessage, error) {
	operation := path.Base(r.URL.Path)
	if remoteMethods[operation] != r.Method {
		return nil, finding.New(finding.NotFound, "there is no operation %.16s %.40q", r.Method, operation).WithFix("use the same version of Muster as the servers have")
	}
	request, err := io.ReadAll(http.MaxBytesReader(w, r.Body, wire.RequestLimit/2))
	if r.Method == http.MethodGet {
		request = []byte(r.URL.Query().Get("request"))
	}
	if len(request) == 0 {
		request = []byte("null")
	}
	if err != nil || len(request) > wire.RequestLimit/2 || !json.Valid(request) {
		return nil, finding.New(finding.ProtocolError, "the request is not JSON of at most %d bytes", wire.RequestLimit/2)
	}
	return call(r.Context(), r.Method, operation, request)
}
