//go:build rdma && linux && cgo

package rdmacm

import "fmt"

// getQP gives the id a spare queue pair, or else a new one.
func (id *id) getQP() (number uint32, err error) {
	id.device.Lock()
	defer id.device.Unlock()
	if err := id.over(); err != nil {
		return 0, err
	}
	if !id.takeSpare() {
		if err := id.makeQP(); err != nil {
			return 0, err
		}
	}
	return id.qp.number(), nil
}

// makeQP needs id.device.
func (id *id) makeQP() error {
	t := id.transport
	queue, err := t.queues.join()
	if err != nil {
		return err
	}
	qp, err := t.domain.pd.newQP(queue.verbs, id.serial, sendDepth, t.limits.QueueDepth)
	if err != nil {
		t.queues.leave(queue)
		return memoryError(fmt.Sprintf("a queue pair of depth %d", t.limits.QueueDepth), err)
	}
	id.setQP(qp, queue)
	return nil
}

// setQP needs id.device.
func (id *id) setQP(qp verbsQP, queue *completionQueue) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.qp, id.queue = qp, queue
}

// move takes the queue pair through states. It lets Disconnect in between the steps.
func (id *id) move(states ...qpState) error {
	for _, state := range states {
		change, err := id.changeTo(state)
		if err == nil {
			err = id.apply(&change)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (id *id) changeTo(state qpState) (qpChange, error) {
	change, err := id.kernel.changeTo(state, id.reads)
	if id.transport.roce() { // the client may have declared a short round trip
		change.retransmitNoSooner(retransmitAfter)
	}
	return change, err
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
	qp := id.qp
	if !qp.exists() {
		return
	}
	id.mu.Lock()
	id.qp = verbsQP{}
	used := id.recvs.used || id.sends.used
	id.mu.Unlock()
	_ = qp.close()
	if used {
		id.queue.drain() // so that its completions take no room from the next queue pair
	}
	id.transport.queues.leave(id.queue)
}
