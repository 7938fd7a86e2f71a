package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"net"
	"os"

	"github.com/wv/wv/internal/testcert"
)

// loadTLS returns a configuration for mutual authentication with resumption, in both roles, or nil if there is no
// directory. It makes the certificates unless they are there, so start a server before its client.
func loadTLS(directory string) *tls.Config {
	if directory == "" {
		return nil
	}
	files := testcert.FilesIn(directory, "host")
	if _, err := os.Stat(files.CA); err != nil {
		testcert.New().Write(directory, "host")
	}
	pool := x509.NewCertPool()
	if ok := pool.AppendCertsFromPEM(must(os.ReadFile(files.CA))); !ok {
		log.Fatalf("%s has no certificate", files.CA)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(files.Cert, files.Key))},
		RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
		ServerName: "localhost", MinVersion: tls.VersionTLS13, ClientSessionCache: tls.NewLRUClientSessionCache(0),
	}
}

// withTLS puts crypto/tls on each connection of a network.
func (n network) withTLS(config *tls.Config) network {
	return network{
		dial: func(addr string) (net.Conn, error) {
			conn, err := n.dial(addr)
			if err != nil {
				return nil, err
			}
			secured := tls.Client(conn, config)
			return secured, secured.Handshake()
		},
		listen: func() (net.Listener, error) {
			ln, err := n.listen()
			return tls.NewListener(ln, config), err
		},
		clear:  &n,
		config: config,
	}
}
