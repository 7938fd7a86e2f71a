//go:build rdma && linux && cgo

package rdmacm

// The client's kernel picks the size of a connection's packets, and the server's does not check
// it. On a port that takes less, small messages would pass and the first long one would not.

import (
	"bytes"
	"fmt"

	"github.com/wv/wv/cm"
)

// mtuMark is the data of a reject for that reason, which a program cannot give as a code.
const mtuMark = "wv: the request's path MTU is %d, and this port's is %d"

// checkMTU rejects a request whose packets would not fit.
func (id *id) checkMTU() error {
	t := id.transport
	if t.iwarp {
		return nil
	}
	change, err := id.kernel.changeTo(qpReceiving, id.reads, t)
	if err != nil {
		return err
	}
	port, asked := change.path()
	most, err := t.context.activeMTU(port)
	if err != nil || asked <= most {
		return err
	}
	if due := id.takeAnswer(); due {
		_ = id.kernel.rejectAsUnsupported(fmt.Appendf(nil, mtuMark, asked, most)) // fails if the peer has gone
	}
	return mtuError(asked, most)
}

// parseMTUReject returns nil for other data.
func parseMTUReject(data []byte) error {
	var asked, most int
	if _, err := fmt.Fscanf(bytes.NewReader(data), mtuMark, &asked, &most); err != nil {
		return nil
	}
	return mtuError(asked, most)
}

func mtuError(client, server int) error {
	return fmt.Errorf("%w: the client's RDMA MTU is %d bytes, and the server's only %d: give both interfaces the same MTU",
		cm.ErrUnreachable, client, server)
}
