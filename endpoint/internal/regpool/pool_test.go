package regpool

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// device records its registrations. Like a NIC, it keeps the bytes that were at an
// address when it was registered.
type device struct {
	cm.Transport
	made       []*registration
	failRemote error
}

type registration struct {
	pinned []byte
	closes int
}

func (d *device) Register(b []byte, access cm.Access) (cm.Registration, error) {
	if access != cm.Local && d.failRemote != nil {
		return nil, d.failRemote
	}
	r := &registration{pinned: slices.Clone(b)}
	d.made = append(d.made, r)
	return r, nil
}

func (r *registration) Remote() cm.Remote { return cm.Remote{Len: uint64(len(r.pinned)), Key: 1} }
func (r *registration) Close() error      { r.closes++; return nil }

func (d *device) closes() (counts []int) {
	for _, r := range d.made {
		counts = append(counts, r.closes)
	}
	return counts
}

func open(t *testing.T, p *Pool, b []byte, access cm.Access) *Region {
	r, err := p.Open(b, access)
	require.NoError(t, err)
	return r
}

func TestCoveringRegistrationIsSharedAndEndsOnce(t *testing.T) {
	d, b := new(device), make([]byte, 100)
	p := New(d, 100)
	whole, part := open(t, p, b, cm.Local), open(t, p, b[10:20], cm.Local)
	transfer := p.Find(b[50:])
	require.NotNil(t, transfer)

	require.NoError(t, errors.Join(whole.Close(), whole.Close(), part.Close()))
	assert.Equal(t, []int{0}, d.closes(), "the transfer still uses it")
	require.NoError(t, transfer.Release())
	assert.Equal(t, []int{1}, d.closes())
	_, bytes := p.Usage()
	assert.Zero(t, bytes)
}

func TestRemoteAccessIsNeverShared(t *testing.T) {
	d, b := new(device), make([]byte, 100)
	p := New(d, 100)
	open(t, p, b, cm.RemoteRead)
	part := open(t, p, b[:10], cm.RemoteRead)
	assert.EqualValues(t, 10, part.Remote().Len)
	require.NoError(t, part.Close())
	assert.Equal(t, []int{0, 0, 1}, d.closes())

	require.NoError(t, p.Close())
	assert.Equal(t, []int{1, 1, 1}, d.closes(), "the leaked region too")
}

func TestRemappedMemoryIsRegisteredAfresh(t *testing.T) {
	d, b := new(device), []byte("old old")
	p := New(d, 100)
	whole := open(t, p, b, cm.Local)
	open(t, p, b[:3], cm.Local) // keeps the whole registration alive
	require.NoError(t, whole.Close())

	for _, content := range []string{"new", "now"} {
		copy(b[4:], content)
		ref, err := p.Acquire(b[4:])
		require.NoError(t, err)
		assert.Equal(t, content, string(ref.Registration.(*registration).pinned))
		require.NoError(t, ref.Release())
	}
}

func TestFailuresLeaveNothing(t *testing.T) {
	d := &device{failRemote: errors.New("no memory")}
	p := New(d, 100)
	_, err := p.Open(make([]byte, 101), cm.Local)
	assert.ErrorIs(t, err, cm.ErrLimit)
	_, err = p.Open(make([]byte, 100), cm.RemoteWrite)
	assert.ErrorIs(t, err, d.failRemote)
	assert.Equal(t, []int{1}, d.closes())
	assert.NoError(t, p.Check(100))
}

func TestFindAllocatesNothing(t *testing.T) {
	p, b := New(new(device), 1<<20), make([]byte, 200)
	for i := range 100 {
		open(t, p, b[i:i+100], cm.Local)
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if p.Find(b) != nil || p.Find(b[70:160]) == nil {
			t.Error("the lookup is wrong")
		}
	}))
}
