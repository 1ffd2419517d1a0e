package apiserver

import (
	"errors"
	"net/http"
	"sync"

	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
)

// deferOpenAPIV2 has the built-in kinds' document of version 2 made when it is first asked for, as the aggregator does with
// the merged one. Most clients use version 3, and this one costs every start some time and 12 MB. install takes the outermost server.
func deferOpenAPIV2(config *genericapiserver.Config) (install func(*genericapiserver.GenericAPIServer) error) {
	document := routes.OpenAPI{Config: config.OpenAPIConfig}
	config.OpenAPIConfig = nil
	return func(aggregator *genericapiserver.GenericAPIServer) error {
		core, found := aggregator.NextDelegate().(*genericapiserver.GenericAPIServer)
		if !found {
			return errors.New("the aggregator is not followed by the server of the built-in kinds")
		}
		made := sync.OnceValue(func() http.Handler {
			pages := mux.NewPathRecorderMux("openapi")
			document.InstallV2(core.Handler.GoRestfulContainer, pages)
			return pages
		})
		core.Handler.NonGoRestfulMux.HandleFunc("/openapi/v2", func(w http.ResponseWriter, r *http.Request) { made().ServeHTTP(w, r) })
		return nil
	}
}
