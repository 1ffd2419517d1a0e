package charts

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"muster/contract"
	"muster/internal/registries"
)

// unanswered is a failure to ask the API, which says nothing about a chart.
type unanswered struct{ error }

func call(ctx context.Context, request *rest.Request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, reply)
}

// references reads what a HelmChart names in its own namespace.
type references struct {
	api       *rest.RESTClient
	namespace string
}

var errMissing = errors.New("does not exist")

func (r references) get(ctx context.Context, kind, name string, into any) error {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return fmt.Errorf("%q is not the name of a %s", name, kind)
	}
	err := call(ctx, r.api.Get().AbsPath("/api/v1").Namespace(r.namespace).Resource(strings.ToLower(kind)+"s").Name(name), into)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the %s %s/%s %w", kind, r.namespace, name, errMissing)
	} else if err != nil {
		return unanswered{err}
	}
	return nil
}

type secret struct {
	Metadata metav1.ObjectMeta
	Data     map[string][]byte
}

// values returns the values of a HelmChart or a HelmChartConfig, the weakest first.
func (r references) values(ctx context.Context, kind string, given values) (files []valuesFile, _ error) {
	if strings.TrimSpace(given.ValuesContent) != "" {
		files = append(files, valuesFile{contract.ValuesFile{Name: "the " + kind + "'s valuesContent", Text: given.ValuesContent}, given.ValuesContent})
	}
	if len(given.Values) > 0 {
		text, _ := json.Marshal(given.Values)
		files = append(files, valuesFile{contract.ValuesFile{Name: "the " + kind + "'s values", Text: string(text)}, string(text)})
	}
	for _, named := range given.ValuesSecrets {
		var found secret
		err := r.get(ctx, "Secret", named.Name, &found)
		if err != nil && (!named.IgnoreUpdates || !errors.Is(err, errMissing)) {
			return nil, err
		}
		keys := named.Keys
		if len(keys) == 0 {
			keys = []string{"values.yaml"}
		}
		for _, key := range keys {
			text, ok := found.Data[key]
			if !ok && err == nil {
				return nil, fmt.Errorf("the Secret %s/%s has no key %q", r.namespace, named.Name, key)
			}
			file := valuesFile{contract.ValuesFile{Name: "the key " + key + " of the Secret " + named.Name, Text: string(text), Secret: true}, named.Name + "/" + key}
			if !named.IgnoreUpdates {
				// With the UID in it, only those who may read the Secret can test guesses against the digest.
				file.stamp = hash(found.Metadata.UID, text)
			}
			files = append(files, file)
		}
	}
	return files, nil
}

// addAccess fills in how to reach the chart. What the HelmChart says comes before the server's registries.yaml.
func (r references) addAccess(ctx context.Context, request *request, s spec, settings func() (registries.Config, error)) error {
	to := &request.Source
	if len(to.Content) > 0 {
		return nil
	}
	var registry string
	if address, err := url.Parse(to.Chart); err == nil && address.Scheme == "oci" {
		registry = address.Host
		if err := request.addRegistry(settings, registry); err != nil {
			return err
		}
	}
	to.PassCredentials, to.PlainHTTP = s.AuthPassCredentials, to.PlainHTTP || s.PlainHTTP
	to.InsecureSkipVerify = to.InsecureSkipVerify || s.InsecureSkipTLSVerify
	authorities := []string{to.Authorities, s.RepoCA}
	if name := s.RepoCAConfigMap.Name; name != "" {
		var found struct{ Data map[string]string }
		if err := r.get(ctx, "ConfigMap", name, &found); err != nil {
			return err
		}
		authorities = append(authorities, slices.Sorted(maps.Values(found.Data))...)
	}
	to.Authorities = strings.TrimSpace(strings.Join(authorities, "\n"))

	if name := s.AuthSecret.Name; name != "" {
		var found secret
		if err := r.get(ctx, "Secret", name, &found); err != nil {
			return err
		}
		// `echo | base64` leaves a line end.
		to.Username, to.Password, to.IdentityToken = strings.TrimSpace(string(found.Data["username"])), strings.TrimRight(string(found.Data["password"]), "\r\n"), ""
		if to.Username+to.Password == "" {
			return fmt.Errorf("the Secret %s/%s needs the keys username and password", r.namespace, name)
		}
	}
	if name := s.DockerRegistrySecret.Name; name != "" && registry != "" {
		var found secret
		if err := r.get(ctx, "Secret", name, &found); err != nil {
			return err
		}
		if !addDockerLogin(to, found.Data[".dockerconfigjson"], registry) {
			return fmt.Errorf("the Secret %s/%s has no .dockerconfigjson with credentials for %s", r.namespace, name, registry)
		}
	}
	return nil
}

// addDockerLogin reports whether the config has an entry for the registry.
func addDockerLogin(s *contract.ChartSource, config []byte, registry string) bool {
	var parsed struct {
		Auths map[string]struct{ Username, Password, Auth, IdentityToken string }
	}
	if json.Unmarshal(config, &parsed) != nil {
		return false
	}
	for _, key := range slices.Sorted(maps.Keys(parsed.Auths)) {
		if login := parsed.Auths[key]; registryHost(key) == registryHost(registry) {
			s.Username, s.Password, s.IdentityToken = login.Username, login.Password, login.IdentityToken
			if pair, err := base64.StdEncoding.DecodeString(login.Auth); err == nil && len(pair) > 0 {
				s.Username, s.Password, _ = strings.Cut(string(pair), ":")
			}
			return true
		}
	}
	return false
}

// registryHost reduces the spellings that Docker's config files have for one registry.
func registryHost(key string) string {
	host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(key), "https://"), "http://"), "/")
	if strings.HasSuffix(host, ".docker.io") {
		return "docker.io"
	}
	return host
}
