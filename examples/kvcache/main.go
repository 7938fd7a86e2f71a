// Command kvcache is a cache for large values, in the manner of a transfer engine. The server only
// leases out parts of its arena, and the clients move the bytes themselves, as lists of pieces.
//
//	kvcache -transport shm serve
//	kvcache -transport shm put KEY <file
//	kvcache -transport shm get KEY >file
//
// Start with protocol.go. The same code runs on every transport that has grants.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
)

// pieceSize stands for the pages in which a real client keeps its values.
const pieceSize = 4 << 10

type options struct {
	driver          named.Driver
	addr            string
	slots, slotSize int
	timeout         time.Duration
}

func main() {
	var o options
	flag.TextVar(&o.driver, "transport", o.driver, named.Usage)
	flag.StringVar(&o.addr, "addr", "127.0.0.1:7474", "the server's address")
	flag.IntVar(&o.slots, "slots", 64, "how many values the server holds")
	flag.IntVar(&o.slotSize, "size", 4<<20, "the most bytes in a value")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Second, "bound on a put or get")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: kvcache [flags] serve | put KEY <file | get KEY >file")
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends a put that waits for its input
	if err := o.run(ctx, flag.Args(), os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context, args []string, in io.Reader, out io.Writer) (err error) {
	p, err := endpoint.Open(o.driver, endpoint.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	switch {
	case len(args) == 1 && args[0] == "serve":
		return o.serve(ctx, p, out)
	case len(args) == 2 && (args[0] == "put" || args[0] == "get"):
		return o.call(ctx, p, args[0], args[1], in, out)
	}
	return fmt.Errorf("the arguments are %q, want any flags and then serve, put KEY or get KEY", args)
}

func (o options) serve(ctx context.Context, p *endpoint.Provider, out io.Writer) error {
	s, err := NewServer(p, o.slots, o.slotSize, slog.Default())
	if err != nil {
		return err
	}
	ln, err := p.Listen(o.addr)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "listening on", ln.Addr())
	return s.Serve(ctx, ln) // The provider's Close ends the listener and the arena.
}

func (o options) call(ctx context.Context, p *endpoint.Provider, command, key string, in io.Reader, out io.Writer) error {
	region, err := p.Alloc(o.slotSize, cm.Local)
	if err != nil {
		return fmt.Errorf("-size: %w", err)
	}
	value, start := region.Bytes(), (*Client).Get
	if command == "put" {
		input, err := io.ReadAll(io.LimitReader(in, int64(o.slotSize)+1))
		if err != nil {
			return err
		} else if len(input) > o.slotSize {
			return fmt.Errorf("the value is longer than -size, which is %d", o.slotSize)
		}
		value, start = value[:copy(value, input)], (*Client).Put
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	c, err := Dial(ctx, p, o.addr)
	if err != nil {
		return err
	}
	defer c.Close()
	n, err := start(c, ctx, key, slices.Collect(slices.Chunk(value, pieceSize))).Wait()
	if err == nil && command == "get" {
		_, err = out.Write(value[:n])
	}
	return err
}
