package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/child"
)

// The load of one client process has this many callers for each node. A patient caller gives each call the
// whole -timeout. A hasty one gives up at a random moment, which is often before the call is done.
const patientCallers, hastyCallers = 2, 2

// tally counts a client's calls to one node.
type tally struct {
	Calls  int
	Hits   int // gets by patient callers that have returned the value just put
	GaveUp int // by hasty callers
	// Excused are the calls that have failed in any other way while the node was ill.
	Excused int
	// Faults describes the first few things that must not happen.
	Faults []string
}

// target is one node as the load sees it.
type target struct {
	Client
	addr    string
	timeout time.Duration

	mu     sync.Mutex
	health int // counts the orders about its health, and so is odd while it is ill
	tally  tally
}

func (n *target) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *target) fault(format string, args ...any) {
	n.update(func() {
		if len(n.tally.Faults) < 5 {
			n.tally.Faults = append(n.tally.Faults, fmt.Sprintf(format, args...))
		}
	})
}

// beClient calls the nodes between the orders "start" and "stop". "health N" says that node N is
// about to fall ill, or is well again.
func beClient(o options) error {
	_, orders := child.Orders(context.Background())
	p, err := o.open()
	if err != nil {
		return err
	}
	c := Client{p, strings.Split(o.addr, ",")}
	var targets []*target
	var callers []*caller
	for _, addr := range c.Nodes {
		n := &target{Client: c, addr: addr, timeout: o.timeout}
		targets = append(targets, n)
		for i := range patientCallers + hastyCallers {
			region, err := p.Alloc(2*o.slotSize, cm.Local)
			if err != nil {
				return err
			}
			buffers := [2]Buffer{{region, 0, o.slotSize}, {region, o.slotSize, 2 * o.slotSize}}
			callers = append(callers, &caller{target: n, hasty: i < hastyCallers, key: n.keyFor(i), buffers: buffers})
		}
	}

	var running sync.WaitGroup
	var stop chan struct{}
	for order := range orders {
		switch verb, number, _ := strings.Cut(order, " "); verb {
		case "start":
			stop = make(chan struct{})
			for _, caller := range callers {
				running.Go(func() { caller.run(stop) })
			}
		case "stop":
			close(stop)
			running.Wait()
		case "health":
			i, _ := strconv.Atoi(number)
			targets[i].update(func() { targets[i].health++ })
		}
		tallies := make([]tally, len(targets))
		for i, n := range targets {
			n.update(func() { tallies[i] = n.tally })
		}
		printReport(p, order, tallies)
	}
	err = p.Close()
	printReport(p, "", nil)
	return err
}

// keyFor returns a key of this node that no other caller has.
func (n *target) keyFor(caller int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint(os.Getpid(), caller, i); n.home(key) == n.addr {
			return key
		}
	}
}

// caller puts and gets values of its own key. A value is its serial number, random bytes, and a checksum
// of those and the key.
type caller struct {
	*target
	hasty   bool
	key     string
	buffers [2]Buffer
	serial  uint64 // of the last put
	stored  uint64 // of the last that has succeeded
}

func (c *caller) run(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		default:
		}
		// The spare buffer was the room of the last get, and no late Write may reach it.
		spare := c.buffers[1].Bytes()
		clear(spare)
		if err := c.put(c.buffers[0]); err == nil {
			c.stored = c.serial
		}
		c.get(c.buffers[0])
		if bytes.Count(spare, []byte{0}) != len(spare) {
			c.fault("a buffer was written to after its call had returned")
		}
		slices.Reverse(c.buffers[:])
	}
}

var noise = random(1<<20, 1)

func (c *caller) checksum(b []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(c.key)), crc32.IEEETable, b)
}

func (c *caller) put(b Buffer) error {
	c.serial++
	size := (b.High - b.Low - 12) >> rand.N(8)
	value := binary.BigEndian.AppendUint64(b.Bytes()[:0], c.serial)
	value = append(value, noise[rand.N(len(noise)-size):][:size]...)
	b.High = b.Low + len(binary.BigEndian.AppendUint32(value, c.checksum(value)))
	return c.call(func(ctx context.Context) error { return c.Put(ctx, c.key, b) })
}

func (c *caller) get(room Buffer) {
	var n int
	clear(room.Bytes())
	if err := c.call(func(ctx context.Context) (err error) {
		n, err = c.Get(ctx, c.key, room)
		return err
	}); err != nil {
		return
	}
	value := room.Bytes()[:n]
	switch serial := binary.BigEndian.Uint64(room.Bytes()); {
	case n < 12 || c.checksum(value[:n-4]) != binary.BigEndian.Uint32(value[n-4:]):
		c.fault("a value of %d bytes is corrupt", n)
	case c.hasty: // A put that it has given up may take effect behind a later one.
	case serial == c.serial:
		c.update(func() { c.tally.Hits++ })
	case serial < c.stored:
		c.fault("got value %d after the put of %d", serial, c.stored)
	}
}

// call makes one with a deadline, and judges its result.
func (c *caller) call(do func(context.Context) error) error {
	timeout := c.timeout
	if c.hasty {
		timeout = rand.N(20 * time.Millisecond >> rand.N(10))
		time.Sleep(time.Millisecond) // so that it does not spin while its node is away
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var before int
	c.update(func() { before = c.health })
	err := do(ctx)
	var failed bool
	c.update(func() {
		c.tally.Calls++
		switch ill := before%2 == 1 || c.health != before; {
		case err == nil || errors.Is(err, ErrNotFound):
		case c.hasty && errors.Is(err, context.DeadlineExceeded):
			c.tally.GaveUp++
		case ill:
			c.tally.Excused++
		default:
			failed = true
		}
	})
	if failed {
		c.fault("a call to a healthy node has failed: %v", err)
	}
	return err
}
