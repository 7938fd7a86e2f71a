package shm

import (
	"errors"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// withhold makes a part of this side's mapping fault, as a page does that the system will
// not commit.
func withhold[T any](t *testing.T, part *T) {
	require.NoError(t, unix.Mprotect(unsafe.Slice((*byte)(unsafe.Pointer(part)), unsafe.Sizeof(*part)), unix.PROT_NONE))
}

func TestPageThatCannotBeHadIsAnError(t *testing.T) {
	t.Parallel()
	large := make([]byte, 100_000)
	for name, try := range map[string]func(t *testing.T, s *spy, active, passive *endpoint.Endpoint) error{
		"a new slab": func(t *testing.T, s *spy, active, _ *endpoint.Endpoint) error {
			withhold(t, &s.link().slabs[1])
			_, err := s.provider.Dial(forever, active.RemoteAddr().String(), cm.Params{})
			return err
		},
		"its own pool": func(t *testing.T, s *spy, active, _ *endpoint.Endpoint) error {
			withhold(t, &s.link().header.pools[client])
			return active.Send(large).Wait(forever)
		},
		"the peer's pool": func(t *testing.T, s *spy, active, passive *endpoint.Endpoint) error {
			withhold(t, &s.link().header.pools[server])
			passive.Send(large)
			return active.Recv(make([]byte, len(large))).Wait(forever)
		},
		"a slab in use": func(t *testing.T, s *spy, active, _ *endpoint.Endpoint) error {
			withhold(t, &s.link().slabs[0])
			return errors.Join(active.Send(nil).Wait(forever), active.NotifyDisconnect().Wait(forever))
		},
		"the whole header": func(t *testing.T, s *spy, active, passive *endpoint.Endpoint) error {
			withhold(t, s.link().header)
			passive.Send(nil)
			return active.NotifyDisconnect().Wait(forever)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSpy(t)
			active, passive := pair(t, s.provider, must(provider(t, Driver{}).Listen(anyPort)))
			require.ErrorIs(t, try(t, s, active, passive), cm.ErrBadMemory)
		})
	}
}
