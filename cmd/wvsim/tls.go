package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// tlsFiles are the values of --tls-cert, --tls-key and --tls-ca.
type tlsFiles struct{ cert, key, ca string }

func (f *tlsFiles) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.cert, "tls-cert", "", "for auto, use TLS with the certificate in this PEM `FILE`; both sides need TLS")
	cmd.Flags().StringVar(&f.key, "tls-key", "", "the PEM `FILE` with that certificate's private key")
	cmd.Flags().StringVar(&f.ca, "tls-ca", "", "the PEM `FILE` of the authorities to trust; a server then requires a client certificate")
}

func (f tlsFiles) args() []string {
	return []string{"--tls-cert=" + f.cert, "--tls-key=" + f.key, "--tls-ca=" + f.ca}
}

// loadTLS checks the flags, and reads their files.
func (t *transport) loadTLS(cmd *cobra.Command, _ []string) (err error) {
	connect := cmd.Flags().Lookup("connect")
	switch {
	case t.files == tlsFiles{}:
		return nil
	case t.Transport != autoTransport || t.Mux:
		return fmt.Errorf("--tls-cert, --tls-key and --tls-ca do not apply to %s: use --transport %s", t.name(), autoTransport)
	case (t.files.cert == "") != (t.files.key == ""):
		return errors.New("give both --tls-cert and --tls-key, or neither")
	case t.files.cert == "" && (connect == nil || !connect.Changed):
		return errors.New("a server needs --tls-cert and --tls-key")
	}
	t.TLS, err = t.files.load()
	return err
}

// load returns a configuration for both roles.
func (f tlsFiles) load() (*tls.Config, error) {
	config := new(tls.Config)
	if f.cert != "" {
		certificate, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	if f.ca == "" {
		return config, nil
	}
	text, err := os.ReadFile(f.ca)
	if err != nil {
		return nil, fmt.Errorf("--tls-ca: %w", err)
	}
	pool := x509.NewCertPool()
	if ok := pool.AppendCertsFromPEM(text); !ok {
		return nil, fmt.Errorf("--tls-ca: %s has no certificate in PEM", f.ca)
	}
	config.RootCAs, config.ClientCAs, config.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	return config, nil
}

// noteTLS keeps a figure on shared memory from being taken for the cost of encryption.
func (t *transport) noteTLS(note func(format string, args ...any)) {
	if t.TLS != nil {
		note("With TLS, which encrypts every path but shm.")
	}
}
