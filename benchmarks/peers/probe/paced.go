package main

import (
	"encoding/binary"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/wv/wv/internal/meter"
)

// measurePaced makes p.n round trips at even intervals over p.Duration, and gives the processor
// time that the server has used for each.
func measurePaced(p probe) (figures, error) {
	conn, err := p.connect()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	request, reply := make([]byte, max(p.Size, 8)), make([]byte, max(p.Size, 8))
	used := func() time.Duration {
		request[0] = askTime
		check(meter.Exchange(conn, request, reply))
		request[0] = 0
		return time.Duration(binary.BigEndian.Uint64(reply))
	}
	before := used()
	for range p.n {
		next := time.Now().Add(p.Duration / time.Duration(p.n))
		check(meter.Exchange(conn, request, reply))
		for time.Now().Before(next) { // A sleep would take a millisecond at least.
		}
	}
	return figures{"us_each": micros(used()-before) / float64(p.n)}, nil
}

// askTime starts a request whose reply starts with the server's processor time.
const askTime = 1

func answerPaced(p probe, conn net.Conn) error {
	for message := make([]byte, max(p.Size, 8)); ; {
		if _, err := io.ReadFull(conn, message); err != nil {
			return err
		}
		if message[0] == askTime {
			var usage syscall.Rusage
			check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
			binary.BigEndian.PutUint64(message, uint64(usage.Utime.Nano()+usage.Stime.Nano()))
		}
		if _, err := conn.Write(message); err != nil {
			return err
		}
	}
}
