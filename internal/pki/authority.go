package pki

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"net/netip"
	"slices"
	"time"

	"muster/contract"
)

const (
	year = 365 * 24 * time.Hour
	// authorityBackdating keeps the authorities valid for a machine that boots
	// with no battery clock, and for a cluster that was founded under a fast one.
	authorityBackdating = 10 * year
	authorityLifetime   = 20 * year
	leafBackdating      = time.Hour
)

// uidAttribute is the subject attribute that Kubernetes reads as a user's UID.
var uidAttribute = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}

// Purpose names one of the cluster's authorities.
type Purpose string

// The authorities. Kubelets get their own, because a node chooses its name and
// addresses: a certificate for them must never pass for the API server's.
const (
	ServerCA     Purpose = "server-ca"
	ClientCA     Purpose = "client-ca"
	KubeletCA    Purpose = "kubelet-ca"
	FrontProxyCA Purpose = "front-proxy-ca"
)

// Purposes lists every authority.
var Purposes = []Purpose{ServerCA, ClientCA, KubeletCA, FrontProxyCA}

// Authority signs certificates.
type Authority struct {
	Certificate *x509.Certificate
	Key         Key
}

// NewAuthority makes an authority. Its subject carries the cluster's ID, so that
// two clusters' files can never be taken for one another by name, and a number of
// its own, since some verifiers take a successor of the same name for self-signed.
func NewAuthority(purpose Purpose, clusterID string, now time.Time) Authority {
	key := NewKey()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "muster-" + string(purpose), OrganizationalUnit: []string{clusterID}, SerialNumber: NewID()},
		NotBefore:             now.Add(-authorityBackdating),
		NotAfter:              now.Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key.PrivateKey))
	return Authority{Certificate: must(x509.ParseCertificate(der)), Key: key}
}

// Stamp says which cluster something belongs to.
type Stamp struct {
	ClusterID string
	Pin       Pin
	Founded   time.Time
}

// UnknownCluster is the ID in the stamp of an authority that Muster did not make.
const UnknownCluster = "unknown"

// StampOf reads the stamp of an authority's certificate. For one that Muster did
// not make, the ID is "unknown".
func StampOf(authority *x509.Certificate) Stamp {
	if units := authority.Subject.OrganizationalUnit; len(units) == 1 && len(units[0]) == 2*idBytes {
		return Stamp{units[0], PinOf(authority), authority.NotBefore.Add(authorityBackdating)}
	}
	return Stamp{UnknownCluster, PinOf(authority), authority.NotBefore}
}

func (s Stamp) String() string {
	return "cluster " + s.ClusterID + ", made " + s.Founded.UTC().Format(time.DateTime) + " UTC, CA " + s.Pin.String()
}

// Subject says whom a certificate is for.
type Subject struct {
	Name   string
	Groups []string
	// Holder is who answers for the certificate: see MemberHolder.
	Holder string
	// Hosts, names or addresses, make it a serving certificate rather than a client's.
	Hosts []string
}

// MemberHolder is the Holder of every certificate on a node. The API server
// honours it only while that member is on the roster.
func MemberHolder(memberID string) string { return contract.MemberHolder + memberID }

// UserHolder is the Holder of a kubeconfig, which the API server honours until it is revoked.
func UserHolder(kubeconfigID string) string { return contract.UserHolder + kubeconfigID }

// HolderOf returns the Holder that a certificate names.
func HolderOf(certificate *x509.Certificate) string {
	for _, attribute := range certificate.Subject.Names {
		if holder, ok := attribute.Value.(string); ok && attribute.Type.Equal(uidAttribute) {
			return holder
		}
	}
	return ""
}

// Issue signs a certificate for the public key.
func (a Authority) Issue(subject Subject, public PublicKey, now time.Time, lifetime time.Duration) (*x509.Certificate, error) {
	parsed, err := x509.ParsePKIXPublicKey(public)
	if err != nil {
		return nil, err
	}
	if _, ok := parsed.(*ecdsa.PublicKey); !ok {
		return nil, errors.New("not an ECDSA key")
	}
	template := &x509.Certificate{
		Subject: pkix.Name{
			CommonName:   subject.Name,
			Organization: subject.Groups,
			ExtraNames:   []pkix.AttributeTypeAndValue{{Type: uidAttribute, Value: subject.Holder}},
		},
		NotBefore:             now.Add(-leafBackdating),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range subject.Hosts {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if addr, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, parsed, a.Key.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Serves reports whether a certificate is still the right one for subject: the
// issuer's, for exactly those names, and less than a third through its life, or
// through the lifetime that a new one would get.
func Serves(certificate, issuer *x509.Certificate, subject Subject, now time.Time, lifetime time.Duration) bool {
	hosts := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	issued := Issued(certificate)
	renewal := issued.Add(min(certificate.NotAfter.Sub(issued), lifetime) / 3)
	return certificate.CheckSignatureFrom(issuer) == nil &&
		certificate.Subject.CommonName == subject.Name && HolderOf(certificate) == subject.Holder &&
		sameSet(hosts, subject.Hosts) && sameSet(certificate.Subject.Organization, subject.Groups) &&
		!now.Before(certificate.NotBefore) && now.Before(renewal)
}

// Issued is when Issue made a certificate.
func Issued(certificate *x509.Certificate) time.Time {
	return certificate.NotBefore.Add(leafBackdating)
}

func sameSet(a, b []string) bool {
	set := func(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
	return slices.Equal(set(a), set(b))
}
