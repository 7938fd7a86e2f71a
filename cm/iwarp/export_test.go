package iwarp

import (
	"time"

	"github.com/wv/wv/cm"
)

// HastyPatience is the time of two status marks, which a receiver that pushes back sends once a second.
const HastyPatience = 2 * time.Second

// Hasty is a driver whose Close gives a peer up after HastyPatience without progress.
type Hasty struct{}

func (Hasty) Open(options cm.Options) (cm.Transport, error) {
	t, err := Driver{}.Open(options)
	if err == nil {
		t.(*transport).ClosePatience = HastyPatience
	}
	return t, err
}
