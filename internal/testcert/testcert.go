// Package testcert makes certificates for tests and benchmarks. Its functions panic if they fail, which
// takes a broken source of randomness or a directory that cannot be written.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Authority is a root that signs certificates.
type Authority struct{ root tls.Certificate }

// New returns an authority that no other trusts. It is valid for ten years.
func New() *Authority {
	return &Authority{sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "authority " + rand.Text()[:8]}, NotAfter: time.Now().AddDate(10, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)}
}

// Pool returns one that has only this authority.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.root.Leaf)
	return pool
}

// Issue returns a certificate for both roles, with that common name. It is valid until notAfter for the hosts, which are
// names or IP addresses. With none, it is for localhost and its addresses.
func (a *Authority) Issue(name string, notAfter time.Time, hosts ...string) tls.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: notAfter, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "::1"}
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, &a.root)
}

// Config returns one for mutual TLS in both roles, with a certificate from Issue that is valid for a year.
func (a *Authority) Config(name string, hosts ...string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{a.Issue(name, time.Now().AddDate(1, 0, 0), hosts...)},
		RootCAs:      a.Pool(), ClientCAs: a.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

// Files are the paths of a certificate, its key and its authority, in PEM.
type Files struct{ Cert, Key, CA string }

// FilesIn returns those that Write makes.
func FilesIn(directory, name string) Files {
	base := filepath.Join(directory, name)
	return Files{Cert: base + ".crt", Key: base + ".key", CA: base + "-ca.crt"}
}

// Write puts what Config would have in a directory.
func (a *Authority) Write(directory, name string, hosts ...string) Files {
	write := func(path, kind string, der []byte) {
		must(path, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	files, c := FilesIn(directory, name), a.Config(name, hosts...).Certificates[0]
	write(files.Cert, "CERTIFICATE", c.Leaf.Raw)
	write(files.Key, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(c.PrivateKey)))
	write(files.CA, "CERTIFICATE", a.root.Leaf.Raw)
	return files
}

// sign makes a key and its certificate, which signs itself if there is no parent.
func sign(template *x509.Certificate, parent *tls.Certificate) tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore = time.Now().AddDate(-1, 0, 0)
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
