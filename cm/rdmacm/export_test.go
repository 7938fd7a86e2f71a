//go:build rdma && guest

package rdmacm

import "github.com/wv/wv/cm"

// EstablishWithPause is Establish with a pause before its first use of the kernel id.
func EstablishWithPause(c cm.ID, pause func()) error {
	id := c.(*id)
	return id.call(replied, replied, func() error {
		pause()
		return id.sendRTU()
	})
}
