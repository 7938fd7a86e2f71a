package auto

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/ring"
	"github.com/wv/wv/cm/internal/sock"
	"golang.org/x/sys/unix"
)

// A peer is on this host if the listener's Unix socket answers. That has a random name, in the network
// namespace and perhaps in a directory too. The client sends its token there, and gets the reply with the
// descriptor of a segment. No user is checked, since only the link's own client has its secret.

var socketName = regexp.MustCompile(`^wv-[A-Z2-7]{26}$`)

var errOtherHost = errors.New("the peer is on another host, or in another network namespace with no Driver.Directory in common")

// networkNamespace names the caller's among those of all hosts, or returns nothing if it cannot.
//
// Anybody can take an abstract name in a namespace other than the listener's, pass the token and its reply on, and so be
// in the middle. A client with TLS therefore uses that socket only if the listener has said that it is in the same.
func networkNamespace() string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, err := os.Readlink("/proc/thread-self/ns/net")
	if bootErr != nil || err != nil {
		return ""
	}
	return strings.TrimSpace(string(boot)) + " " + namespace
}

// listenShared returns the listener and the name of its sockets.
func listenShared(directory string, door link.Door, verify cmwire.Verify) (cm.Listener, string, error) {
	name := "wv-" + rand.Text()[:26]
	abstract, err := net.Listen("unix", "@"+name)
	if err != nil {
		return nil, "", err
	}
	sockets := []net.Listener{abstract}
	if directory != "" {
		socket, err := listenInDirectory(directory, name)
		if err != nil {
			return nil, "", errors.Join(err, abstract.Close())
		}
		sockets = append(sockets, socket)
	}
	return link.Accept(abstract.Addr(), sockets, func(client net.Conn) {
		door.Take(nil, func(ctx context.Context, _ func() error) (link.Wire, error) {
			var take func(link.Wire) error
			wire, err := link.Greet(ctx, client, func() (wire link.Wire, err error) {
				wire, take, err = answerShared(client.(*net.UnixConn), verify)
				return wire, err
			})
			if take == nil {
				return nil, err
			}
			return nil, cmp.Or(take(wire), err)
		})
	}), name, nil
}

// inDirectory calls use with a path to that name which is short enough for a socket's address.
func inDirectory(directory, name string, use func(path string) error) error {
	d, err := os.Open(directory)
	if err != nil {
		return err
	}
	defer d.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), name))
}

// fileListener removes its file.
type fileListener struct {
	net.Listener
	path string
}

func (l *fileListener) Close() error { return errors.Join(os.Remove(l.path), l.Listener.Close()) }

// listenInDirectory leaves it to the directory's permissions who can connect.
func listenInDirectory(directory, name string) (net.Listener, error) {
	removeStale(directory)
	path, err := filepath.Abs(filepath.Join(directory, name))
	if err != nil {
		return nil, err
	}
	var socket *net.UnixListener
	err = inDirectory(directory, name, func(short string) (err error) {
		socket, err = net.ListenUnix("unix", &net.UnixAddr{Name: short})
		return sock.Explain(err)
	})
	if err != nil {
		return nil, fmt.Errorf("make a socket in %s: %w", directory, err)
	}
	socket.SetUnlinkOnClose(false)
	l := &fileListener{socket, path}
	if err := openToAll(path); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// openToAll follows no symbolic link, which another user of the directory may have put in the socket's place.
func openToAll(path string) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s is no longer a socket", path)
	}
	return os.Chmod(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), 0o777)
}

// removeStale removes the sockets of listeners that were killed. A young one may be about to listen.
func removeStale(directory string) {
	entries, _ := os.ReadDir(directory) // What stays does no harm.
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || entry.Type() != fs.ModeSocket || !socketName.MatchString(entry.Name()) || time.Since(info.ModTime()) < time.Second {
			continue
		}
		socket, err := dialInDirectory(directory, entry.Name())
		if err == nil {
			_ = socket.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(filepath.Join(directory, entry.Name()))
		}
	}
}

func dialInDirectory(directory, name string) (socket *net.UnixConn, err error) {
	err = inDirectory(directory, name, func(path string) (err error) {
		socket, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		return err
	})
	return socket, err
}

func answerShared(socket *net.UnixConn, verify cmwire.Verify) (link.Wire, func(link.Wire) error, error) {
	token := make([]byte, tokenSize)
	if _, err := io.ReadFull(socket, token); err != nil {
		return nil, nil, link.ErrPeerGone
	}
	reply, take, err := verify(token)
	if err != nil {
		return nil, nil, err
	}
	fd, err := ring.Create()
	if err != nil {
		return nil, take, err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := ring.Send(socket, reply, fd); err != nil {
		return nil, take, link.ErrPeerGone
	}
	wire, err := ring.Attach(socket, fd, ring.Server, nil, nil)
	return wire, take, err
}

// dialShared tries the abstract socket, if it may, and then the one in the directory.
func dialShared(ctx context.Context, abstract bool, directory, name string, token []byte, check func([]byte) error) (link.Wire, error) {
	if !socketName.MatchString(name) {
		return nil, errOtherHost
	}
	var socket *net.UnixConn
	var err error = syscall.ECONNREFUSED
	if abstract {
		socket, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: "@" + name})
	}
	if errors.Is(err, syscall.ECONNREFUSED) && directory != "" {
		socket, err = dialInDirectory(directory, name)
	}
	if _, noDirectory := errors.AsType[*fs.PathError](err); noDirectory {
		return nil, fmt.Errorf("the client's Driver.Directory: %w", err)
	}
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return nil, errOtherHost
	}
	if err != nil {
		return nil, sock.Explain(err)
	}
	return link.Greet(ctx, socket, func() (link.Wire, error) {
		if _, err := socket.Write(token); err != nil {
			return nil, link.ErrPeerGone
		}
		return ring.Join(socket, proofSize, check, nil, nil)
	})
}
