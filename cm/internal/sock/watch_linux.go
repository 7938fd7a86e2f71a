package sock

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Info returns the kernel's figures, and how many bytes the peer has yet to acknowledge.
func Info(tcp syscall.Conn) (info unix.TCPInfo, unacknowledged int) {
	Control(tcp, func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = *got
		}
		unacknowledged, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ) // a reset drops the queue and leaves the count
	})
	return info, unacknowledged
}

// Inspect asks the kernel.
func Inspect(tcp syscall.Conn) State {
	info, unacknowledged := Info(tcp)
	s := State{Unacknowledged: unacknowledged, Retrying: info.Retransmits > 0 || info.Probes > 0, SegmentsIn: info.Segs_in}
	s.DataSegmentsIn, s.SinceData = info.Data_segs_in, time.Duration(info.Last_data_recv)*time.Millisecond
	s.BytesAcked = info.Bytes_acked
	if info.State == unix.BPF_TCP_CLOSE {
		s.Unacknowledged = 0
	}
	if info.Snd_wnd >= info.Snd_mss {
		s.Silence = time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
	}
	return s
}

// CapBackoff bounds the time between retransmissions and between window probes, which
// otherwise grows to two minutes. Kernels before 6.15 refuse.
func CapBackoff(tcp syscall.Conn, most time.Duration) {
	Control(tcp, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(min(most, 2*time.Minute).Milliseconds()))
	})
}

// Unacknowledged returns how many of the bytes that were written the peer's host has yet to acknowledge.
func Unacknowledged(tcp syscall.Conn) int {
	_, n := Info(tcp)
	return n
}
