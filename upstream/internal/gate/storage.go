package gate

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
)

// wrappedStorage puts a layer between one resource's handlers and its watch cache.
type wrappedStorage struct {
	stock    generic.RESTOptionsGetter
	resource schema.GroupResource
	wrap     func(storage.Interface) storage.Interface
}

func (w wrappedStorage) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := w.stock.GetRESTOptions(resource, example)
	if decorate := options.Decorator; resource == w.resource {
		options.Decorator = func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error), newObject, newList func() runtime.Object,
			attributes storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers) (storage.Interface, factory.DestroyFunc, error) {
			objects, destroy, err := decorate(config, prefix, key, newObject, newList, attributes, triggers, indexers)
			return w.wrap(objects), destroy, err
		}
	}
	return options, err
}
