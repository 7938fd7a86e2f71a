// Command kvcache is a cache for large values on several nodes. It shows the service of
// docs/service.md in full: an endpoint for each call, deadlines, retries, and a restart that fails no call.
//
//	kvcache -addr :7474 serve
//	kvcache -addr node1:7474,node2:7474 put KEY <file
//	kvcache -addr node1:7474,node2:7474 get KEY >file
//
// To restart a node, send it SIGTERM and start another once it has said that it is draining, or has
// exited. With -cert, -key and -ca on both sides, the nodes and their clients use mutual TLS.
//
// Start with protocol.go.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
)

type options struct {
	addr            string
	paths           string
	cert, key, ca   string
	slots, slotSize int
	timeout         time.Duration
}

func (o *options) addTo(flags *flag.FlagSet) {
	flags.StringVar(&o.addr, "addr", "127.0.0.1:7474", "the address to serve on, or those of all nodes with commas between them")
	flags.StringVar(&o.paths, "paths", "shm,rdma,tcp", "the paths that may carry data")
	flags.StringVar(&o.cert, "cert", "", "for TLS, the PEM `file` with this side's certificate")
	flags.StringVar(&o.key, "key", "", "the PEM `file` with its private key")
	flags.StringVar(&o.ca, "ca", "", "the PEM `file` with the authority that signs both sides' certificates")
	flags.IntVar(&o.slots, "slots", 64, "how many values a node holds")
	flags.IntVar(&o.slotSize, "size", 4<<20, "the most bytes in a value")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Second, "the most time for one call")
}

func main() {
	var o options
	o.addTo(flag.CommandLine)
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: kvcache [flags] serve | put KEY <file | get KEY >file")
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	if err := o.run(ctx, flag.Args(), os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	p, err := o.open()
	if err != nil {
		return err
	}
	switch {
	case len(args) == 1 && args[0] == "serve":
		return o.serve(ctx, p, out)
	case len(args) == 2 && (args[0] == "put" || args[0] == "get"):
		err = o.call(ctx, p, args[0], args[1], in, out)
	default:
		err = fmt.Errorf("the arguments are %q, want any flags and then serve, put KEY or get KEY", args)
	}
	return errors.Join(err, p.Close())
}

func (o options) open() (*endpoint.Provider, error) {
	paths, err := auto.ParsePaths(o.paths)
	if err != nil {
		return nil, fmt.Errorf("-paths: %w", err)
	}
	config, err := o.loadTLS()
	if err != nil {
		return nil, fmt.Errorf("TLS needs -cert, -key and -ca: %w", err)
	}
	return endpoint.Open(auto.Driver{Paths: paths, TLS: config}, endpoint.Config{Logger: slog.New(warnings)})
}

// warnings is the log, without the records that only inform.
var warnings = slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})

// loadTLS returns nil if no flag asks for TLS.
func (o options) loadTLS() (*tls.Config, error) {
	if o.cert == "" && o.key == "" && o.ca == "" {
		return nil, nil
	}
	cert, err := tls.LoadX509KeyPair(o.cert, o.key)
	if err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(o.ca)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if ok := roots.AppendCertsFromPEM(pem); !ok {
		return nil, fmt.Errorf("%s has no certificate in PEM", o.ca)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert}, nil
}

// serve runs a node until ctx ends, and closes the provider.
func (o options) serve(ctx context.Context, p *endpoint.Provider, out io.Writer) error {
	s, err := NewServer(p, o.slots, o.slotSize, o.timeout)
	if err != nil {
		return errors.Join(err, p.Close())
	}
	ln, err := p.Listen(o.addr)
	if err != nil {
		return errors.Join(err, p.Close())
	}
	fmt.Fprintln(out, "listening on", ln.Addr())
	err = errors.Join(s.Serve(ctx, ln), ln.Close())
	fmt.Fprintln(out, "draining") // The address is free for the next process.

	// The calls that are under way have their own deadlines, and their replies get as long again.
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*o.timeout)
	defer cancel()
	return errors.Join(err, p.Shutdown(drain), s.Close())
}

func (o options) call(ctx context.Context, p *endpoint.Provider, command, key string, in io.Reader, out io.Writer) error {
	region, err := p.Alloc(o.slotSize, cm.Local)
	if err != nil {
		return fmt.Errorf("-size: %w", err)
	}
	value := Buffer{region, 0, o.slotSize}
	if command == "put" {
		input, err := io.ReadAll(io.LimitReader(in, int64(o.slotSize)+1))
		if err != nil {
			return err
		} else if len(input) > o.slotSize {
			return fmt.Errorf("the value is longer than -size, which is %d", o.slotSize)
		}
		value.High = copy(value.Bytes(), input)
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	c := Client{p, strings.Split(strings.ReplaceAll(o.addr, " ", ""), ",")}
	if command == "put" {
		return c.Put(ctx, key, value)
	}
	n, err := c.Get(ctx, key, value)
	if err == nil {
		_, err = out.Write(value.Bytes()[:n])
	}
	return err
}
