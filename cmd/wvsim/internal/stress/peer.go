package stress

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/child"
)

// peerOrder is the first line that a peer process gets. Its second is the parent's record, once
// both ends are established.
type peerOrder struct {
	Own, Other script
	// Addr is where the parent listens, if it does.
	Addr string
}

// RunPeer is the whole life of the process that [Stress.Peer] starts. It writes its records to
// standard output, and each broken promise at once to standard error. It exits the process when
// standard input ends, since the parent has then gone.
func RunPeer(driver cm.Driver) error {
	orphaned, lines := child.Orders(context.Background())
	context.AfterFunc(orphaned, func() { os.Exit(1) })
	var order peerOrder
	if err := json.Unmarshal([]byte(<-lines), &order); err != nil {
		return fmt.Errorf("read the script: %w", err)
	}
	r := &round{ctx: context.Background(), counts: new(Counts)}
	r.Log = os.Stderr
	s, err := r.openSide(driver, order.Own, order.Other)
	if err != nil {
		return err
	}
	s.note(func(*record) { s.pipe = json.NewEncoder(os.Stdout) })
	err = s.establish(r.ctx, order.Addr)
	if err == nil {
		err = json.Unmarshal([]byte(<-lines), &s.peer.record)
	}
	if err != nil {
		s.close(nil)
		return err
	}
	s.play()
	return nil
}
