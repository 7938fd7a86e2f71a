package stress

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/wv/wv/cm"
)

// RunPeer is the whole life of the process that [Stress.Peer] starts. It reads its script from
// standard input, and then the word to start. It writes its records to standard output.
//
// It exits the process when standard input ends, since the parent has then gone. The
// goroutine that watches for that ends with the process.
func RunPeer(driver cm.Driver) error {
	s := new(side)
	s.pipe = json.NewEncoder(os.Stdout)
	orders := json.NewDecoder(os.Stdin)
	if err := orders.Decode(&s.script); err != nil {
		return fmt.Errorf("read the script: %w", err)
	}
	started := make(chan struct{})
	go func() {
		if err := orders.Decode(new(start)); err == nil {
			close(started)
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		os.Exit(1)
	}()
	if err := s.open(driver); err != nil {
		return err
	}
	if err := s.establish(context.Background()); err != nil {
		return errors.Join(err, s.provider.Close())
	}
	<-started
	s.play(context.Background())
	return nil
}

// start tells the peer that both ends are established.
type start struct{}
