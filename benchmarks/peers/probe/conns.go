package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/internal/meter"
)

func rates(r meter.Result, err error) (figures, error) {
	return figures{"per_second": r.PerSecond, "p99_us": micros(time.Duration(r.P99))}, err
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// measureConns runs the loops of "wvsim perf --op conn", which warm up and check the data.
func measureConns(p probe) (figures, error) { return rates(p.Measure(p.connect)) }

func answer(p probe, conn net.Conn) error { return p.Serve(conn, conn) }

// answerBuffered keeps a stream of small Writes from measuring small Reads, each of which would
// cost a socket a system call.
func answerBuffered(p probe, conn net.Conn) error {
	return p.Serve(bufio.NewReaderSize(conn, 64<<10), conn)
}

func answerByCopy(p probe, conn net.Conn) error {
	_, err := io.Copy(p.NewAnswerer(conn), conn)
	return err
}

// cycle is a Dial, one exchange and a Close.
func (p probe) cycle(request, reply []byte) error {
	conn, err := p.connect()
	if err != nil {
		return err
	}
	return errors.Join(meter.Exchange(conn, request, reply), conn.Close())
}

func measureDials(p probe) (figures, error) { return rates(p.MeasureCalls(p.cycle)) }

// measureCycles runs a number of them with no warm-up, as "wvsim bench" does.
func measureCycles(p probe) (figures, error) {
	var started atomic.Int64
	var callers errgroup.Group
	begin := time.Now()
	for range p.Count {
		callers.Go(func() (err error) {
			for message := make([]byte, p.Size); err == nil && started.Add(1) <= int64(p.n); {
				err = p.cycle(message, message)
			}
			return err
		})
	}
	err := callers.Wait()
	return figures{"per_second": float64(p.n) / time.Since(begin).Seconds()}, err
}
