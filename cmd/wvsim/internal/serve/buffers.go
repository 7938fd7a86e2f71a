package serve

import (
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// maxIdleRegions is enough for as many connections as the default MaxHandshakes.
const maxIdleRegions = 128 * EchoWindow

type echoBuffer struct {
	bytes  []byte
	region *endpoint.Region // nil on a transport that needs no registration
}

// echoBuffers spares a short connection from allocating the buffers that it posts, and
// on a device from registering them, which would cost more than its handshake.
type echoBuffers struct {
	provider   *endpoint.Provider
	plain      sync.Pool
	registered chan *echoBuffer // nil on a transport that needs no registration
}

func newEchoBuffers(p *endpoint.Provider) *echoBuffers {
	b := &echoBuffers{provider: p}
	b.plain.New = func() any { return &echoBuffer{bytes: make([]byte, MaxEcho)} }
	if p.Limits().MaxUnregistered < MaxEcho {
		b.registered = make(chan *echoBuffer, maxIdleRegions)
	}
	return b
}

func (b *echoBuffers) get() (*echoBuffer, error) {
	if b.registered == nil {
		return b.plain.Get().(*echoBuffer), nil
	}
	select {
	case buf := <-b.registered:
		return buf, nil
	default:
	}
	region, err := b.provider.Alloc(MaxEcho, cm.Local)
	if err != nil {
		return nil, err
	}
	return &echoBuffer{region.Bytes(), region}, nil
}

func (b *echoBuffers) put(buf *echoBuffer) {
	if b.registered == nil {
		b.plain.Put(buf)
		return
	}
	select {
	case b.registered <- buf:
	default:
		_ = buf.region.Close() // fails only if the device has
	}
}

// release ends the idle registrations.
func (b *echoBuffers) release() {
	for range len(b.registered) {
		select {
		case buf := <-b.registered:
			_ = buf.region.Close() // fails only if the device has
		default:
		}
	}
}
