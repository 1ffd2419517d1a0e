package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
)

const (
	fieldManager = "muster-migrate"
	// requestTimeout is above the longest that an admission webhook may take.
	requestTimeout = 35 * time.Second
	// retryFor covers a CRD that is being established, and an API server that restarts.
	retryFor          = 30 * time.Second
	pollInterval      = 200 * time.Millisecond
	parallelRequests  = 16
	listPage          = 500
	largestKubeconfig = 1 << 20
)

// cluster is the API of either side.
type cluster struct {
	*kube.Client
	// title is "the old cluster" or "the new cluster".
	title, kubeconfig, server string
}

func openCluster(title, kubeconfig string) (*cluster, error) {
	c := &cluster{title: title, kubeconfig: kubeconfig}
	info, err := os.Stat(kubeconfig)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > largestKubeconfig) {
		err = errors.New("it is not a regular file of at most 1 MiB")
	}
	var config *rest.Config
	if err == nil {
		config, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{}).ClientConfig()
	}
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it names no current context with a cluster")
	}
	var transport http.RoundTripper
	if err == nil {
		transport, err = rest.TransportFor(config)
	}
	if err == nil {
		c.server = config.Host
		c.Client, err = kube.NewClient(config.Host, transport)
	}
	if err != nil {
		return nil, finding.New(finding.ConfigInvalid, "%s cannot be used as the kubeconfig of %s", kubeconfig, title).With("error", "%.300v", err).
			WithFix("name an administrator's kubeconfig, such as k3s.yaml or admin.conf, and run the command as root")
	}
	return c, nil
}

// explain gives a request's failure its finding.
func (c *cluster) explain(doing string, err error) error {
	if _, diagnosed := errors.AsType[*finding.Finding](err); err == nil || diagnosed || errors.Is(err, context.Canceled) {
		return err
	}
	f := finding.New(finding.MigrationBlocked, "%s fails a request to %s", c.title, doing).WithFix("mend what the error names, and run the command again")
	switch status := apierrors.APIStatus(nil); {
	case apierrors.IsUnauthorized(err):
		f = finding.New(finding.NotAllowed, "%s does not take the credentials in %s", c.title, c.kubeconfig).WithFix("name a kubeconfig of its administrator that has not expired")
	case apierrors.IsForbidden(err):
		f = finding.New(finding.NotAllowed, "%s does not allow this user to %s", c.title, doing).WithFix("name a kubeconfig that has the role cluster-admin")
	case !errors.As(err, &status):
		f = finding.New(finding.MigrationBlocked, "%s does not answer at %s", c.title, c.server).
			WithFix("start it, or open the path to it; in a kubeconfig that was copied from its server, replace 127.0.0.1 by that server's address")
	}
	return f.With("error", "%.400v", err)
}

func (c *cluster) of(r resource, namespace string) dynamic.ResourceInterface {
	return c.Objects().Resource(r.address()).Namespace(namespace)
}

func (c *cluster) fetch(ctx context.Context, path string, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.Raw().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, reply)
	}
	return c.explain("read "+path, err)
}

// each calls visit with the objects of a resource, page by page.
func (c *cluster) each(ctx context.Context, r resource, namespace string, visit func(object) error) error {
	for options := (metav1.ListOptions{Limit: listPage}); ; {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := c.of(r, namespace).List(limited, options)
		if cancel(); err != nil {
			return c.explain("list "+r.address().GroupResource().String(), err)
		}
		for i := range page.Items {
			if err := visit(object{r, &page.Items[i]}); err != nil {
				return err
			}
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

func (c *cluster) list(ctx context.Context, kinds ...resource) (all []object, err error) {
	for _, r := range kinds {
		if err := c.each(ctx, r, "", func(o object) error { all = append(all, o); return nil }); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// persist repeats a request while its failure may pass.
func persist(ctx context.Context, mayPass func(error) bool, request func(context.Context) error) error {
	for began := time.Now(); ; {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := request(limited)
		cancel()
		var status apierrors.APIStatus
		passing := err != nil && (!errors.As(err, &status) || status.Status().Code >= http.StatusInternalServerError || apierrors.IsTooManyRequests(err) || mayPass(err))
		if !passing || time.Since(began) > retryFor || !latest.Sleep(ctx, pollInterval) {
			return err
		}
	}
}

func (c *cluster) create(ctx context.Context, o object, manager string) (made *unstructured.Unstructured, _ error) {
	err := persist(ctx, func(err error) bool {
		return o.Custom && (apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err))
	}, func(ctx context.Context) (err error) {
		made, err = c.of(o.resource, o.GetNamespace()).Create(ctx, o.Unstructured, metav1.CreateOptions{FieldManager: manager})
		return err
	})
	return made, err
}

func (c *cluster) get(ctx context.Context, o object) (found object, _ error) {
	found.resource = o.resource
	err := persist(ctx, apierrors.IsConflict, func(ctx context.Context) (err error) {
		found.Unstructured, err = c.of(o.resource, o.GetNamespace()).Get(ctx, o.GetName(), metav1.GetOptions{})
		return err
	})
	return found, err
}

// patch and remove take an object that is gone for done.
func (c *cluster) patch(ctx context.Context, o object, change fields, subresource ...string) error {
	body, err := json.Marshal(change)
	if err != nil {
		return err
	}
	return unlessGone(persist(ctx, func(error) bool { return false }, func(ctx context.Context) error {
		_, err := c.of(o.resource, o.GetNamespace()).Patch(ctx, o.GetName(), types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager}, subresource...)
		return err
	}))
}

func (c *cluster) remove(ctx context.Context, o object) error {
	return c.explain("delete "+o.id(), unlessGone(persist(ctx, apierrors.IsConflict, func(ctx context.Context) error {
		return c.of(o.resource, o.GetNamespace()).Delete(ctx, o.GetName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})))
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// newObject has no content but its name.
func newObject(r resource, namespace, name string) object {
	o := object{r, &unstructured.Unstructured{}}
	o.SetGroupVersionKind(r.address().GroupVersion().WithKind(r.Kind))
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// checkRights wants all of them, since a lack that showed midway would leave the applications stopped.
func (c *cluster) checkRights(ctx context.Context) error {
	review := newObject(builtIn("authorization.k8s.io", "selfsubjectaccessreviews", "SelfSubjectAccessReview"), "", "")
	review.Object["spec"] = fields{"resourceAttributes": fields{"verb": "*", "group": "*", "resource": "*"}}
	answer, err := c.create(ctx, review, fieldManager)
	if err == nil && field(answer.Object, "status", "allowed") != true {
		return finding.New(finding.NotAllowed, "the user of %s is not an administrator of %s", c.kubeconfig, c.title).
			With("needed", "to read every object, to stop pods, and to start one on each node").WithFix("name a kubeconfig that has the role cluster-admin")
	}
	return c.explain("review this user's rights", err)
}

// inParallel returns the first failure.
func inParallel[T any](ctx context.Context, all []T, work func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, one := range all {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, one)
		})
	}
	return group.Wait()
}

// await asks until nothing is pending, and otherwise returns what still is when its patience ends.
func await(ctx context.Context, patience time.Duration, pending func() ([]string, error)) ([]string, error) {
	for began := time.Now(); ; {
		asked := time.Now()
		left, err := pending()
		if err == nil && len(left) == 0 || time.Since(began) > patience {
			return left, err
		}
		// In a large cluster the asking must not be most of the work.
		if !latest.Sleep(ctx, max(pollInterval, 3*time.Since(asked))) {
			return left, ctx.Err()
		}
	}
}

// some names the first few.
func some(names []string) string { return finding.Some(names, 6) }
