package load

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/shm"
)

func init() {
	Transports = append(Transports, Transport{Name: "shm", Driver: func(Options) cm.Driver { return shm.Driver{} }})
}
