//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/workqueue"
)

const (
	defaultDepth = 500 // devices round a queue up to a power of two, some after adding to it
	maxMessage   = 1 << 30
	maxReads     = 16 // a power of two, since siw rounds it up to one
	maxRefusals  = 64 // under way or waiting, each with a kernel id
)

// lanes run the slow calls that a reader must not wait for, each of which may hold a
// thread. Each kind has its own, so that a flood of one does not delay the others.
type lanes struct{ inboxes, teardown, refusals *workqueue.Queue }

func newLanes() lanes {
	return lanes{inboxes: workqueue.New(2), teardown: workqueue.New(8), refusals: workqueue.New(2)}
}

// close finishes the queued work, of which an inbox may add a teardown.
func (l lanes) close() {
	l.refusals.Close()
	l.inboxes.Close()
	l.teardown.Close()
}

// serial names an id or listener to the kernel. It is never reused, so a late event
// or completion finds nobody.
type serial uint64

// transport has a verbs context of its own, apart from the one that librdmacm shares
// within the process, so that it alone reads that context's events.
//
// Lock order:
//
//	id.device
//	  id.mu
//	    transport.mu, bouncePool.mu, pinned.mu, inbox.mu, the lanes
//	  transport.async, completionQueue.mu
//	    transport.mu, inbox.mu, the lanes
//	  completionQueues.mu
//	transport.handling
//	  addrBook.mu, id.mu
//	  listener.mu
//	    id.mu, of a new id
//
// Only an id's own two locks are held during a call that may wait for the device.
type transport struct {
	Name string
	attributes
	settings
	presence *presence
	limits   cm.Limits
	qpSize   qpSize
	addrs    addrBook
	context  verbsContext
	events   cmChannel
	domain   domain
	bounce   bouncePool
	queues   completionQueues
	granted  sync.Map   // the *id of each window, by its key
	async    sync.Mutex // held from reading an event of the device until it has been filed
	handling sync.Mutex // held from reading an event of the connection manager until it has been handled

	undo      []func() error // in order of making
	readers   []*reader
	keepAlive keepAlive
	lanes     lanes
	refusing  *semaphore.Weighted // of maxRefusals

	// These are for the dialers. In a query for a route, librdmacm may wait for ibacm.
	dialers          sync.WaitGroup
	calling, routing *semaphore.Weighted
	tcpConnects      *tcpConnects
	connectTimeout   time.Duration

	mu        sync.RWMutex
	last      serial
	ids       map[serial]*id
	listeners map[serial]*listener
	failure   error // why the device is of no more use
}

func open(d Driver, s settings, options cm.Options) (cm.Transport, error) {
	device, err := lookup(d.Device)
	if err != nil {
		return nil, err
	}
	t := &transport{
		Name: device.Name, settings: s, presence: presenceOf(device.Name), lanes: newLanes(), connectTimeout: options.ConnectTimeout,
		refusing: semaphore.NewWeighted(maxRefusals),
		calling:  semaphore.NewWeighted(8), routing: semaphore.NewWeighted(4), tcpConnects: newTCPConnects(),
		ids: make(map[serial]*id), listeners: make(map[serial]*listener),
	}
	if err := t.start(d.QueueDepth, device.Addrs[0]); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", t.Name, err), t.Close(context.Background()))
	}
	return t, nil
}

func (t *transport) start(depth int, addr netip.Addr) (err error) {
	if err = t.openContext(); err != nil {
		return err
	}
	t.undo = append(t.undo, t.context.close)
	if t.attributes, err = t.context.query(); err != nil {
		return err
	}
	t.addrs.device = t.context.device()

	if t.events, err = newCMChannel(); err != nil {
		return err
	}
	t.undo = append(t.undo, t.events.close)
	// Only an id with an address hears of its device's removal, so one is kept for that.
	sentinel, err := t.events.newID(0)
	if err != nil {
		return err
	}
	t.undo = append(t.undo, sentinel.close)
	if err = t.bind(sentinel, netip.AddrPortFrom(addr, 0), ownFamily); err != nil {
		return err
	}

	if t.domain.pd, err = t.context.newPD(); err != nil {
		return err
	}
	t.undo = append(t.undo, t.domain.pd.close, t.bounce.close, t.queues.close)
	if err = t.setLimits(depth, hostReleases()); err != nil {
		return err
	}
	t.domain.placesInSoftIRQ, t.bounce.register = t.placesInSoftIRQ, t.domain.register
	if t.limits.Grants {
		t.domain.rights = mayBindWindows
	}
	if err = t.queues.start(t); err != nil {
		return err
	}
	t.qpSize = qpSize{sends: sendDepth, recvs: t.limits.QueueDepth, sendBuffers: t.maxBuffers, recvBuffers: 1}
	t.qpSize.inline = t.probeInline(t.queues.all[0].verbs)
	if t.pollCopies > 0 {
		t.qpSize.recvBuffers = 2
	}

	t.keepAlive.start(t)
	if err = t.read(t.events.fd(), t.nextEvent); err != nil {
		return err
	}
	for _, v := range t.queues.vectors {
		if err = t.read(v.channel.fd(), v.next); err != nil {
			return err
		}
	}
	return t.read(t.context.asyncFD(), t.nextAsync)
}

func (t *transport) openContext() error {
	result := cm.ErrDeviceRemoved
	err := eachDevice(func(d verbsDevice) {
		if d.name() == t.Name {
			t.context, result = d.open()
		}
	})
	return cmp.Or(err, result)
}

func (t *transport) Limits() cm.Limits { return t.limits }

func (t *transport) Links() cm.Links { return cm.Links{} }

func (t *transport) Register(b []byte, access cm.Access) (cm.Registration, error) {
	if err := t.failed(); err != nil {
		return nil, err
	}
	r, err := t.domain.register(b, access)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Close releases the ids that wait for the kernel's last event. On iWARP, the
// kernel holds it up until each unanswered Connect has its answer or times out.
func (t *transport) Close(context.Context) error {
	for _, r := range t.readers {
		r.stop()
	}
	t.keepAlive.close()
	t.dialers.Wait()
	t.lanes.close()
	for _, id := range t.allIDs() {
		id.stopWaiting()
		id.settle()
	}
	var errs []error
	for _, undo := range slices.Backward(t.undo) {
		errs = append(errs, undo())
	}
	if errors.Is(t.failed(), cm.ErrDeviceRemoved) {
		forgetRemovedDevices()
		return nil // the kernel has released whatever these calls could not
	}
	return errors.Join(errs...)
}

// fail ends every listener and connection, and refuses new ones.
func (t *transport) fail(err error) {
	t.mu.Lock()
	first := t.failure == nil
	t.failure = cmp.Or(t.failure, err)
	listeners := slices.Collect(maps.Values(t.listeners))
	t.mu.Unlock()
	if !first {
		return
	}
	for _, l := range listeners {
		l.fail(err)
	}
	for _, id := range t.allIDs() {
		id.abort(err)
	}
}

func (t *transport) removed() { t.fail(t.presence.remove(t.Name)) }

func (t *transport) failed() error {
	if err := t.presence.err(); err != nil {
		return err
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.failure
}

// enrol calls add with a new serial number and t.mu held, unless the device has failed.
func (t *transport) enrol(add func(serial)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure == nil {
		t.last++
		add(t.last)
	}
	return t.failure
}

func (t *transport) findID(s serial) *id {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.ids[s]
}

func (t *transport) findListener(s serial) *listener {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.listeners[s]
}

func (t *transport) allIDs() []*id {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.ids))
}

func (t *transport) forget(s serial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.ids, s)
	delete(t.listeners, s)
}
