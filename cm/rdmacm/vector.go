//go:build rdma && linux && cgo

package rdmacm

// maxVectors bounds the completion queues, and so the locked memory, that a provider with few
// connections has.
const maxVectors = 4

// vector is one of the device's interrupt vectors, with a channel and a reader of its own.
type vector struct {
	queues  *completionQueues
	number  int
	channel verbsChannel
	due     []*id // the reader's scratch space
}

func (v *vector) newCQ(size int) (verbsCQ, error) { return v.channel.newCQ(size, v.number) }

// next handles one notification. It arms first, so that a completion is either
// collected now or notified again.
func (v *vector) next() error {
	verbs, err := v.channel.next()
	if err != nil {
		return err
	}
	q := v.queues.find(verbs)
	q.armed.Store(false)
	if q.resting.Load() > 0 {
		q.arm()
	}
	q.collect(func(id *id) { v.due = append(v.due, id) })
	for _, id := range v.due {
		id.handleInbox()
	}
	clear(v.due)
	v.due = v.due[:0]
	return nil
}
