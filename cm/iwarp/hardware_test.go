package iwarp_test

// These mocks make the checks of Linux's drivers for Intel's and Chelsio's NICs, as read in
// irdma/cm.c and cxgb4/cm.c. No such NIC has been tried.

import (
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/cm/iwarp/internal/portmap"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

var nics = map[string]struct {
	request mpa.Frame
	resets  bool // a Request of revision 2 without peer-to-peer mode
}{
	"Intel":           {mpa.Frame{IRD: 64, ORD: 64, RTRWrite: true, RTRRead: true}, true},
	"Intel, no Reads": {mpa.Frame{RTRWrite: true, RTRRead: true}, true},
	"Chelsio":         {mpa.Frame{IRD: 8, ORD: 8, RTRRead: true}, false},
}

// readWholeFrame takes one read, as irdma takes one segment.
func (p *peer) readWholeFrame(reply bool) mpa.Frame {
	b := make([]byte, mpa.MaxFrame)
	n, err := p.Read(b)
	require.NoError(p.t, err)
	frame, size, err := mpa.ParseFrame(b[:n], reply)
	require.NoError(p.t, err)
	require.Equal(p.t, n, size)
	require.False(p.t, frame.Markers)
	return frame
}

// exchange sends a message each way, wv's first.
func exchange(t *testing.T, ep *endpoint.Endpoint, nic *peer) {
	buf := make([]byte, 8)
	recv := ep.Recv(buf)
	ep.Send([]byte("ping"))
	_, payload := nic.readSegment()
	assert.Equal(t, "ping", string(payload))
	nic.write(message(1, "pong"))
	require.NoError(t, recv.Wait(testnet.Context(t)))
	assert.Equal(t, "pong", string(buf[:recv.N()]))
	require.NoError(t, nic.CloseWrite()) // Close would be a reset if a nudge were still unread.
	assert.NoError(t, ep.NotifyDisconnect().Wait(testnet.Context(t)))
}

func TestConnectToANIC(t *testing.T) {
	for name, nic := range nics {
		t.Run(name, func(t *testing.T) {
			ep, connect, next := connecting(t, provider(t, iwarp.Driver{}))
			server := next()
			request := server.readWholeFrame(false)
			if nic.resets && request.Revision == 2 && !request.PeerToPeer {
				require.NoError(t, errors.Join(server.SetLinger(0), server.Close()))
				server = next()
				request = server.readWholeFrame(false)
				require.EqualValues(t, 1, request.Revision)
			}
			require.False(t, request.PeerToPeer, "which can crash siw")
			reply := mpa.Frame{Reply: true, Revision: request.Revision, CRC: true, Enhanced: request.Enhanced, IRD: nic.request.IRD, ORD: nic.request.ORD}
			server.write(reply.Marshal())
			require.NoError(t, connect.Wait(testnet.Context(t)))
			exchange(t, ep, server)
		})
	}
}

func TestAcceptANIC(t *testing.T) {
	for name, nic := range nics {
		t.Run(name, func(t *testing.T) {
			l := listen(t, provider(t, iwarp.Driver{}))
			request, client := nic.request, dial(t, l)
			request.Revision, request.CRC, request.Enhanced, request.PeerToPeer = 2, true, true, true
			client.write(request.Marshal())
			ep, err := l.GetRequest(testnet.Context(t))
			require.NoError(t, err)
			require.NoError(t, ep.Accept(cm.Params{}).Wait(testnet.Context(t)))

			reply := client.readWholeFrame(true)
			require.True(t, reply.Enhanced && reply.PeerToPeer)
			require.LessOrEqual(t, reply.ORD, request.IRD)
			if reply.RTRRead {
				require.Positive(t, reply.IRD)
				client.write(readRequest(1, ddp.ReadRequest{}))
				h, _ := client.readSegment()
				require.Equal(t, ddp.OpReadResponse, h.Op)
			} else {
				require.True(t, reply.RTRWrite && request.RTRWrite)
				client.write(fpdu(ddp.Header{Op: ddp.OpWrite, Last: true}, nil))
			}
			exchange(t, ep, client)
		})
	}
}

// freePortMapper gives the protocol a port that is free, and returns the socket that has it.
func freePortMapper(t *testing.T) *net.UDPConn {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	usual := portmap.Port
	portmap.Port = uint16(socket.LocalAddr().(*net.UDPAddr).Port)
	t.Cleanup(func() {
		portmap.Port = usual
		socket.Close()
	})
	return socket
}

func TestConnectGoesToTheMappedPort(t *testing.T) {
	mapper := freePortMapper(t)
	l := listen(t, provider(t, iwarp.Driver{}))
	client := provider(t, iwarp.Driver{PortMapper: true})
	for _, bind := range []string{"", ":0", "127.0.0.1:0"} {
		ep, err := client.NewEndpoint()
		require.NoError(t, err)
		if bind != "" {
			require.NoError(t, ep.Bind(bind))
		}
		connect := ep.Connect("127.0.0.1:7", cm.Params{})
		b := make([]byte, 64)
		var from net.Addr
		for n := 0; n != len(b); { // A request is longer than an acknowledgement.
			n, from, err = mapper.ReadFrom(b)
			require.NoError(t, err)
		}
		require.EqualValues(t, 7, binary.BigEndian.Uint16(b[4:]))
		b[0] |= 0x10
		binary.BigEndian.PutUint16(b[4:], uint16(l.Addr().(*net.TCPAddr).Port))
		_, err = mapper.WriteTo(b[:48], from)
		require.NoError(t, err)

		passive, err := l.GetRequest(testnet.Context(t))
		require.NoError(t, err)
		require.NoError(t, irp.WaitAll(testnet.Context(t), passive.Accept(cm.Params{}), connect))
		announced := &net.TCPAddr{IP: b[48:52], Port: int(binary.BigEndian.Uint16(b[2:]))}
		assert.Equal(t, announced.String(), passive.RemoteAddr().String())
	}
}

func TestPortMappersAtBothEnds(t *testing.T) {
	require.NoError(t, freePortMapper(t).Close())
	p := provider(t, iwarp.Driver{PortMapper: true})
	l, err := p.Listen(":0")
	require.NoError(t, err)
	for _, host := range []string{"localhost", "", "127.0.0.1"} {
		ep, err := p.NewEndpoint()
		require.NoError(t, err)
		connect := ep.Connect(net.JoinHostPort(host, strconv.Itoa(l.Addr().(*net.TCPAddr).Port)), cm.Params{})
		passive, err := l.GetRequest(testnet.Context(t))
		require.NoError(t, err, "%v", connect.Err())
		require.NoError(t, irp.WaitAll(testnet.Context(t), passive.Accept(cm.Params{}), connect))
	}
	_, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(portmap.Port)})
	require.Error(t, err, "the listener has the port")
	require.NoError(t, l.Close())
	socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(portmap.Port)})
	require.NoError(t, err)
	require.NoError(t, socket.Close())
}
