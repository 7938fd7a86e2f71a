//go:build rdma && linux && cgo

package rdmacm

import "fmt"

func (id *id) makeQP() (number uint32, err error) {
	id.device.Lock()
	defer id.device.Unlock()
	if err := id.over(); err != nil {
		return 0, err
	}
	t := id.transport
	queue, err := t.queues.reserve(id.pool())
	if err != nil {
		return 0, err
	}
	qp, err := t.domain.pd.newQP(queue.verbs, id.joinPool(), id.serial, t.qpSize)
	if err != nil {
		t.queues.unreserve(queue, id.pool())
		return 0, memoryError(fmt.Sprintf("a queue pair of depth %d", t.limits.QueueDepth), err)
	}
	queue.add(id, qp.number())
	var box mailbox
	if id.marked {
		box, err = t.domain.newMailbox()
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	id.qp, id.queue, id.mailbox = qp, queue, box
	id.attention.Store(resting)
	return qp.number(), err
}

// move takes the queue pair through states. It lets Disconnect in between the steps.
func (id *id) move(states ...qpState) error {
	for _, state := range states {
		change, err := id.kernel.changeTo(state, id.reads, id.transport)
		if err == nil {
			err = id.apply(&change)
		}
		if err != nil {
			return err
		}
		if state == qpSending {
			id.bindEarlyWindows()
		}
	}
	return nil
}

func (id *id) apply(change *qpChange) error {
	id.device.Lock()
	defer id.device.Unlock()
	if err := id.over(); err != nil {
		return err
	}
	if err := id.qp.modify(change); err != nil {
		return err
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	id.initialised = true
	id.advance() // posts the receives that came before it
	return nil
}

// destroyQP needs id.device.
func (id *id) destroyQP() {
	id.closeWindows() // each of which holds the queue pair
	qp := id.qp
	if !qp.exists() {
		return
	}
	id.mu.Lock()
	id.qp = verbsQP{}
	id.mu.Unlock()
	number := qp.number()
	_ = qp.close()
	id.mailbox.close()
	id.drain() // so that its completions take no room from the next queue pair
	id.queue.remove(id, number)
	id.transport.queues.unreserve(id.queue, id.pool())
}
