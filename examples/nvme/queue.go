package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

const (
	// workers is how many of a queue's commands move data at once. The others wait in their capsules.
	workers = 8
	// connectTimeout is how long a new connection has for its Connect command.
	connectTimeout = time.Minute
)

var errSilent = errors.New("the host has gone silent")

// queue is one connection: a submission queue and its completion queue.
//
// A receive is posted for every command that the host may send. A device needs that, and on
// iWARP a command without one could hold up the data that a worker's Read is waiting for.
type queue struct {
	request
	target     *target
	controller atomic.Pointer[controller] // nil until the Connect command
	end        context.CancelCauseFunc
	silence    *time.Timer // calls end

	ep       *endpoint.Endpoint
	capsules []byte    // depth buffers
	arrivals *irp.Port // has their receives, tagged by index

	mu   sync.Mutex // keeps the completions in the order of their heads
	head uint16
}

// serveQueue answers the request and then its commands, and returns why the connection is over.
func (t *target) serveQueue(ctx context.Context, ep *endpoint.Endpoint, r request) error {
	room := maxTransfer
	if r.id == 0 {
		room = maxAdminData
	}
	workerSize := room + completionSize
	region, err := t.provider.Alloc(r.depth*capsuleSize+workers*workerSize, cm.Local)
	if err != nil {
		return errors.Join(err, ep.Reject(noResources.rejectData()))
	}
	defer region.Close()
	capsules, buffers := region.Bytes()[:r.depth*capsuleSize], region.Bytes()[r.depth*capsuleSize:]

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	q := &queue{request: r, target: t, end: end, ep: ep, capsules: capsules, arrivals: irp.NewPort()}
	q.silence = time.AfterFunc(connectTimeout, func() { end(errSilent) })
	defer q.silence.Stop()
	defer t.leave(q)
	for slot := range uint64(r.depth) {
		if err := q.receive(slot); err != nil {
			return err
		}
	}
	// A host repeats a command whose completion it has missed, so that is no loss.
	if err := ep.Accept(cm.Params{PrivateData: r.acceptData(), AllowDiscard: true}).Wait(ctx); err != nil {
		return err
	}
	var running sync.WaitGroup
	for i := range workers {
		b := buffers[i*workerSize:]
		w := worker{queue: q, batch: ep.NewBatch(), data: b[:room], answer: b[room:workerSize]}
		running.Go(func() { end(w.run(ctx)) })
	}
	running.Wait()
	return context.Cause(ctx)
}

func (q *queue) capsule(slot uint64) []byte { return q.capsules[slot*capsuleSize:][:capsuleSize] }

func (q *queue) receive(slot uint64) error {
	return q.ep.Recv(q.capsule(slot)).Notify(q.arrivals, slot)
}

// worker serves one command at a time. Data passes through its buffer, so a Write command that is
// cut off changes no block, and no block changes while it is being sent.
type worker struct {
	*queue
	batch        *endpoint.Batch
	data, answer []byte
}

func (w *worker) run(ctx context.Context) error {
	arrived := make([]irp.Completion, 1)
	for ctx.Err() == nil {
		if _, err := w.arrivals.Wait(ctx, arrived); err != nil {
			return err
		}
		if err := arrived[0].Err; err != nil {
			return err
		}
		if err := w.serve(ctx, arrived[0].Tag, arrived[0].N); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// serve does the command that has arrived in a slot. A command that is wrong gets a status that
// says so. An error ends the connection.
func (w *worker) serve(ctx context.Context, slot uint64, length int) error {
	capsule := w.capsule(slot)[:length]
	if length < commandSize {
		return fmt.Errorf("a capsule has %d bytes, which is less than a command", length)
	}
	c := command(capsule)
	d, s := c.descriptor(capsule[commandSize:], len(w.data))
	data := d.inCapsule
	if d.remote.Len > 0 {
		data = w.data[:d.remote.Len]
		if c.direction() == fromHost {
			if err := w.ep.Read(data, d.remote).Wait(ctx); err != nil {
				return err
			}
		}
	}
	var result uint64
	if s == success {
		result, s = w.execute(&c, data)
	}

	// The completion lets the host send another command, so the receive comes first.
	if err := w.receive(slot); err != nil || s == unanswered {
		return err
	}
	if s == success && c.direction() == toHost && len(data) > 0 {
		w.batch.Write(data, d.remote)
	}
	return w.complete(completion{result: result, queue: w.id, command: c.id(), status: s}, d).Wait(ctx)
}

// complete posts the batch with the completion at its end.
func (w *worker) complete(c completion, d descriptor) *irp.Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.head = (w.head + 1) % uint16(w.depth)
	c.head = w.head
	c.put(w.answer)
	if d.invalidate && w.target.provider.Limits().SendInvalidate {
		w.batch.SendInvalidate(d.remote.Key, w.answer)
	} else {
		w.batch.Send(w.answer) // A host ends by itself a key that is left to it.
	}
	return w.batch.Post()
}
