package alias

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const providerName = "muster-aliases"

// Rewrite copies a kubeconfig, so that a client of this process which uses the copy is shown the aliases. An
// auth provider is the one place where kube-proxy, as it is, lets anything come between it and the API.
func (a *Aliases) Rewrite(kubeconfig, copied string) error {
	config, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return err
	}
	for _, user := range config.AuthInfos {
		user.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: providerName}
	}
	provide := func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return transport{aliases: a}, nil
	}
	return errors.Join(clientcmd.ResolveLocalPaths(config), rest.RegisterAuthProviderPlugin(providerName, provide), clientcmd.WriteToFile(*config, copied))
}

type transport struct {
	aliases *Aliases
	next    http.RoundTripper
}

func (transport) Login() error { return nil }

func (t transport) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return transport{t.aliases, next}
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK || !strings.HasSuffix(request.URL.Path, "/endpointslices") || len(t.aliases.current().Inside) == 0 {
		return response, err
	}
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	format, known := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	if !known {
		return response, nil
	}
	body, convert := response.Body, t.convertList
	if request.URL.Query().Get("watch") == "true" {
		convert = t.convertWatch
	}
	converted, into := io.Pipe()
	go func() { _ = into.CloseWithError(convert(into, body, format)) }()
	response.Body, response.ContentLength = pipeBody{converted, body}, -1
	return response, nil
}

type pipeBody struct {
	*io.PipeReader
	source io.Closer
}

func (b pipeBody) Close() error { return errors.Join(b.PipeReader.Close(), b.source.Close()) }

func (t transport) convertList(to io.Writer, from io.ReadCloser, format runtime.SerializerInfo) error {
	data, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	return t.convertObject(to, data, format)
}

func (t transport) convertWatch(to io.Writer, from io.ReadCloser, format runtime.SerializerInfo) error {
	stream := format.StreamSerializer
	events, output := streaming.NewDecoder(stream.NewFrameReader(from), stream.Serializer), streaming.NewEncoder(stream.NewFrameWriter(to), stream.Serializer)
	for {
		var event metav1.WatchEvent
		var object bytes.Buffer
		if _, _, err := events.Decode(nil, &event); err != nil {
			return err
		}
		if err := t.convertObject(&object, event.Object.Raw, format); err != nil {
			return err
		}
		event.Object.Raw = object.Bytes()
		if err := output.Encode(&event); err != nil {
			return err
		}
	}
}

// convertObject passes on as it is whatever is not a slice or a list of them, such as an error's status.
func (t transport) convertObject(to io.Writer, data []byte, format runtime.SerializerInfo) error {
	object, kind, _ := format.Serializer.Decode(data, nil, nil)
	switch object := object.(type) {
	case *discoveryv1.EndpointSlice:
		t.aliases.rewrite(object)
	case *discoveryv1.EndpointSliceList:
		for i := range object.Items {
			t.aliases.rewrite(&object.Items[i])
		}
	default:
		_, err := to.Write(data)
		return err
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	return format.Serializer.Encode(object, to)
}
