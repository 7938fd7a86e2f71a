package shm

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// These benchmarks run between two processes, beside a Unix socket between two processes.

func init() { roles["socket"] = runSocketServer }

// runSocketServer reads count messages of size bytes, and answers with the last
// one's first 64, again and again.
func runSocketServer(argument string) {
	size, count, _ := strings.Cut(argument, " ")
	buf, every := make([]byte, must(strconv.Atoi(size))), must(strconv.Atoi(count))
	ln := must(net.Listen("unix", fmt.Sprint("@wv-shm-bench/", os.Getpid())))
	fmt.Println(ln.Addr())
	c := must(ln.Accept())
	for i, err := 1, error(nil); err == nil; i++ {
		if _, err = io.ReadFull(c, buf); err == nil && i%every == 0 {
			_, err = c.Write(buf[:64])
		}
	}
}

// socketExchange returns a function that writes message count times and awaits the answer.
func socketExchange(b *testing.B, message []byte, count int) func() {
	c := must(net.Dial("unix", spawn(b, "socket", fmt.Sprint(len(message), count)).said))
	b.Cleanup(func() { _ = c.Close() })
	answer := make([]byte, 64)
	return func() {
		for range count {
			must(c.Write(message))
		}
		must(io.ReadFull(c, answer))
	}
}

// medians times batches of both in turn, and returns the nanoseconds for one call of each.
func medians(b *testing.B, batch int, wv, socket func()) (wvNs, socketNs float64) {
	var times [2][]float64
	for b.Loop() {
		for i, f := range []func(){wv, socket} {
			start := time.Now()
			for range batch {
				f()
			}
			times[i] = append(times[i], float64(time.Since(start))/float64(batch))
		}
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(times[0])
	slices.Sort(times[1])
	return times[0][b.N/2], times[1][b.N/2]
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func BenchmarkThroughput(b *testing.B) {
	const count, size = 64, 1 << 20
	for _, kind := range []cm.OpKind{cm.OpSend, cm.OpWrite, cm.OpRead} {
		b.Run(kind.String(), func(b *testing.B) {
			ep := dial(b, provider(b, Driver{}), spawn(b, "server", anyPort).said, wantSink)
			var remote cm.Remote
			check(b, remote.UnmarshalBinary(ep.PrivateData()))
			data := noise(1, size)
			check(b, ep.Write(data, remote).Wait(forever)) // or a Read would be of the kernel's one zero page
			post := map[cm.OpKind]func() *irp.Request{
				cm.OpSend:  func() *irp.Request { return ep.Send(data) },
				cm.OpWrite: func() *irp.Request { return ep.Write(data, remote) },
				cm.OpRead:  func() *irp.Request { return ep.Read(data, remote) },
			}[kind]
			wv, socket := medians(b, 1, func() {
				for range count {
					check(b, post().Wait(forever))
				}
				check(b, irp.WaitAll(forever, ep.Recv(nil), ep.Send(nil)))
			}, socketExchange(b, data, count))
			b.ReportMetric(count*size*1e3/wv, "wv-MB/s")
			b.ReportMetric(count*size*1e3/socket, "socket-MB/s")
			b.ReportMetric(socket/wv, "wv/socket-rate")
		})
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, role := range []string{"server", "server-nospin"} {
		b.Run(role, func(b *testing.B) {
			ep := dial(b, provider(b, Driver{NoSpin: role != "server"}), spawn(b, role, anyPort).said, wantEcho)
			out, in := make([]byte, 64), make([]byte, 64)
			wv, socket := medians(b, 1000, func() {
				out[0]++
				check(b, irp.WaitAll(forever, ep.Recv(in), ep.Send(out)))
				if in[0] != out[0] {
					b.Fatal("the echo differs")
				}
			}, socketExchange(b, out, 1))
			b.ReportMetric(wv, "wv-ns/trip")
			b.ReportMetric(socket, "socket-ns/trip")
			b.ReportMetric(wv/socket, "wv/socket-time")
		})
	}
}
