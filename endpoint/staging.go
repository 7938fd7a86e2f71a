package endpoint

import (
	"errors"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint/internal/regpool"
	"github.com/wv/wv/internal/guard"
)

// maxCopiedPiece bounds the memory that stands in for a Read's or Write's buffer.
const maxCopiedPiece = 1 << 20

// staging is what a piece holds while it is with a transport that cannot take it as it is.
type staging struct {
	refs  []*regpool.Ref
	first [1]*regpool.Ref // spares refs an allocation

	// The caller's buffers, while the Op has a copy of them.
	copied bool
	buf    []byte
	more   []cm.Buffer
}

var errTooManyBuffers = errors.New("too many buffers")

// stage finds or makes the registrations that the transport needs, and otherwise a copy.
func (p *piece) stage(provider *Provider) error {
	if p.staging == nil {
		p.staging = new(staging)
		p.staging.refs = p.staging.first[:0]
	}
	err := errTooManyBuffers
	if len(p.op.More) < provider.maxBuffers {
		err = p.register(provider)
	}
	if err != nil && (!divisible(&p.op) || len(p.op.Buf) <= maxCopiedPiece) {
		_ = p.unstage(0)
		err = p.stageCopy(provider)
	}
	if err != nil {
		_ = p.unstage(0)
	}
	return err
}

func (p *piece) register(provider *Provider) error {
	size := p.op.Len()
	if !provider.stages || size <= provider.limits.MaxUnregistered && len(p.op.More) > 0 {
		return nil
	}
	hold := func(b []byte, memory *cm.Registration) (err error) {
		var ref *regpool.Ref
		switch {
		case len(b) == 0:
		case size <= provider.limits.MaxUnregistered:
			ref = provider.memory.Find(b)
		default:
			ref, err = provider.memory.Acquire(b)
		}
		if ref != nil {
			p.staging.refs, *memory = append(p.staging.refs, ref), ref.Registration
		}
		return err
	}
	err := hold(p.op.Buf, &p.op.Memory)
	for i := 0; i < len(p.op.More) && err == nil; i++ {
		err = hold(p.op.More[i].Buf, &p.op.More[i].Memory)
	}
	return err
}

// stageCopy is for buffers that the device cannot register or gather.
func (p *piece) stageCopy(provider *Provider) error {
	size := p.op.Len()
	if size > provider.limits.MaxUnregistered {
		if err := provider.memory.Check(int64(size)); err != nil {
			return err
		}
	}
	standIn := make([]byte, size)
	if !p.op.Kind.Fills() {
		if err := guard.Gather(standIn, &p.op); err != nil {
			return err
		}
	}
	s := p.staging
	s.copied, s.buf, s.more = true, p.op.Buf, p.op.More
	p.op.Buf, p.op.More = standIn, nil
	return p.register(provider)
}

// unstage undoes stage, after the transport has filled that many bytes, or with -1 all.
func (p *piece) unstage(filled int) (err error) {
	s := p.staging
	for _, ref := range s.refs {
		_ = ref.Release() // a failure here does not change what was moved
	}
	clear(s.refs)
	s.refs = s.refs[:0]
	if s.copied {
		if filled < 0 {
			filled = len(p.op.Buf)
		}
		if p.op.Kind.Fills() {
			_, err = guard.Copy(s.buf, p.op.Buf[:filled])
		}
		p.op.Buf, p.op.More = s.buf, s.more
		s.copied, s.buf, s.more = false, nil, nil
	}
	p.op.Memory = nil
	for i := range p.op.More {
		p.op.More[i].Memory = nil
	}
	return err
}
