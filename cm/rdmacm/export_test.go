//go:build rdma && guest

package rdmacm

import (
	"testing"

	"github.com/wv/wv/cm"
)

// EstablishWithPause is Establish with a pause before its first use of the kernel id.
func EstablishWithPause(c cm.ID, pause func()) error {
	id := c.(*id)
	return id.call(replied, replied, func() error {
		pause()
		return id.sendRTU()
	})
}

// Armed reports whether the device will wake a reader for the id's next completion.
func Armed(c cm.ID) bool { return c.(*id).queue.armed.Load() }

// TreatRxeLikeConnectX makes the providers that the test opens on rxe bounce the start of each receive.
func TreatRxeLikeConnectX(t *testing.T) {
	usual := quirksByVendor[rxeVendor]
	t.Cleanup(func() { quirksByVendor[rxeVendor] = usual })
	changed := usual
	changed.pollCopies = connectX.pollCopies
	quirksByVendor[rxeVendor] = changed
}
