package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/wv/wv/internal/child"
)

const (
	ucxProgram = "ucx_perftest"
	// ucxPort is on every address, of which the run's namespace has only loopback.
	ucxPort = 13001
)

// ucx runs a test of ucx_perftest on one of its transports, with each end on a processor of its own. It
// takes a count of iterations, which is picked to last as long as a run of wvsim.
func ucx(transport, test string, size, iterations int) subject {
	status, _ := os.ReadFile("/proc/self/status") // Without it, both ends use processor 0.
	cpus := regexp.MustCompile(`\d+`).FindAllString(string(regexp.MustCompile(`Cpus_allowed_list:.*`).Find(status)), -1)
	if len(cpus) == 0 {
		cpus = []string{"0"}
	}
	end := fmt.Sprint(ucxProgram, " -p ", ucxPort, " -c ")
	s := subject{label: "UCX " + transport, field: rate, halved: strings.HasSuffix(test, "_lat"), run: run{
		server: end + cpus[0],
		client: fmt.Sprintf("%s%s ADDR -f -v -n {%d|20} -w {%d|1} -s %d -t %s", end, cpus[len(cpus)-1], iterations, iterations/10+1, size, test),
		env:    "UCX_TLS=" + transport,
	}}
	if transport == "tcp" {
		s.env += " UCX_NET_DEVICES=lo"
	}
	return s
}

// startUCX asks the kernel whether the server listens, since that would take a trial connection for its client.
func startUCX(cmd *exec.Cmd) (_ *child.Process, host string, _ error) {
	server, err := child.Start(cmd)
	if err != nil {
		return nil, "", err
	}
	for range 2000 {
		sockets, _ := os.ReadFile("/proc/thread-self/net/tcp") // A failure shows as no listener.
		if strings.Contains(string(sockets), fmt.Sprintf(":%04X 00000000:0000 0A", ucxPort)) {
			return server, "127.0.0.1", nil
		}
		time.Sleep(5 * time.Millisecond)
	}
	server.Kill()
	return nil, "", errors.Join(errors.New("the server of ucx_perftest did not start to listen"), server.Wait())
}

// ucxVersion matters since the rates of versions differ widely.
func (r *runner) ucxVersion(ctx context.Context) string {
	info, _ := output(exec.CommandContext(ctx, filepath.Join(filepath.Dir(r.paths[ucxProgram]), "ucx_info"), "-v"))
	return cmp.Or(regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(info), "unknown")
}
