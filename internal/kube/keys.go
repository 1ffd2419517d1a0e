package kube

import (
	"errors"
	"slices"

	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

const (
	encryptionFile        = "encryption.json"
	acceptedTokenKeysFile = "service-account.pub"
)

// secret is one of the files of WriteKeys.
func (c ControlPlane) secret(name string) string { return c.Cache.Paths.InRun("keys", name) }

// EncryptionKeyName is what the API server writes before each Secret that the key with the ID encrypts.
func EncryptionKeyName(id string) string { return "key-" + id }

// WriteKeys lays out, for the control plane's next start, the keys in use and those accepted besides.
func (c ControlPlane) WriteKeys(keyring pki.Keyring, keys roster.Keys) (err error) {
	files := keyring.Signers[keys.Signing.InUse()].Files()
	for _, id := range keys.Signing.Accepted() {
		if signers := keyring.Signers[id]; signers != nil {
			files[acceptedTokenKeysFile] = append(files[acceptedTokenKeysFile], signers.ServiceAccountKey.PublicPEM()...)
		}
	}
	// No component signs with these.
	delete(files, pki.ServerCA.KeyFile())
	delete(files, pki.FrontProxyCA.KeyFile())
	for name, data := range files {
		err = errors.Join(err, state.WriteFile(c.secret(name), data))
	}
	var encryptionKeys []object
	for _, id := range keys.Encryption.Accepted() {
		if key := keyring.Encryption[id]; key != nil {
			encryptionKeys = append(encryptionKeys, object{"name": EncryptionKeyName(id), "secret": key})
		}
	}
	users, usersErr := userFile(c.APIServerArgs, "encryption-provider-config")
	if usersErr != nil {
		return usersErr
	}
	// Unlike AES-GCM with its short nonce, secretbox sets no limit on the writes under one key.
	return errors.Join(err, state.WriteJSON(c.secret(encryptionFile), encryption(object{"secretbox": object{"keys": encryptionKeys}}, users)))
}

// encryption keeps Muster's provider in a user's file, for the Secrets that it has encrypted.
func encryption(own, users object) object {
	resources, _ := users["resources"].([]any)
	covered := false
	for _, item := range resources {
		entry, _ := item.(object)
		names, _ := entry["resources"].([]any)
		if providers, _ := entry["providers"].([]any); slices.ContainsFunc(names, func(name any) bool { return name == "secrets" || name == "*." || name == "*.*" }) {
			entry["providers"], covered = append(providers, own), true
		}
	}
	providers := []object{own}
	if users != nil {
		// Secrets that were written under such a file alone are plain.
		providers = append(providers, object{"identity": object{}})
	}
	if !covered {
		resources = append(resources, object{"resources": []string{"secrets"}, "providers": providers})
	}
	return object{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources}
}
