package main

import (
	"cmp"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const ucxPort = 13001

// measureUCX runs both ends of ucx_perftest on the transport tls, and prints operations per
// second. The arguments are a test's name and its options.
func measureUCX(tls string, args []string, iterations int) {
	requireIsolation()
	serverCPU, clientCPU := twoCPUs()
	server := perftest(tls, "-c", serverCPU)
	server.Stdout = os.Stderr
	check(server.Start())
	awaitListener()
	client := perftest(tls, slices.Concat([]string{"127.0.0.1", "-c", clientCPU, "-f", "-v",
		"-n", strconv.Itoa(iterations), "-w", strconv.Itoa(iterations/10 + 1), "-t"}, args)...)
	out, err := client.Output()
	if err != nil {
		log.Fatalf("ucx_perftest: %v\n%s", err, out)
	}
	check(server.Wait())

	// The last column of the results is the rate over the whole run.
	results := regexp.MustCompile(`(?m)^ *\d+,.*, *([\d.]+)$`).FindSubmatch(out)
	if results == nil {
		log.Fatalf("ucx_perftest printed no results:\n%s", out)
	}
	rate := must(strconv.ParseFloat(string(results[1]), 64))
	if strings.HasSuffix(args[0], "_lat") {
		rate /= 2 // It counts each way of a round trip.
	}
	fmt.Printf("%.1f\n", rate)
}

// perftest returns a command that dies with this process.
func perftest(tls string, args ...string) *exec.Cmd {
	program := cmp.Or(os.Getenv("PROBE_UCX_PERFTEST"), "ucx_perftest")
	cmd := exec.Command("setpriv", append([]string{"--pdeathsig", "KILL", program, "-p", strconv.Itoa(ucxPort)}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "UCX_TLS="+tls), os.Stderr
	if tls == "tcp" {
		cmd.Env = append(cmd.Env, "UCX_NET_DEVICES=lo")
	}
	return cmd
}

func requireIsolation() {
	for _, i := range must(net.Interfaces()) {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			log.Fatalf("UCX's server listens on every address, and %s is up: run this in a network namespace", i.Name)
		}
	}
}

// twoCPUs returns the first and the last processor that this process may use.
func twoCPUs() (first, last string) {
	allowed := regexp.MustCompile(`Cpus_allowed_list:.*`).Find(must(os.ReadFile("/proc/self/status")))
	cpus := regexp.MustCompile(`\d+`).FindAllString(string(allowed), -1)
	return cpus[0], cpus[len(cpus)-1]
}

// awaitListener asks the kernel, since the server would take a trial connection for its client.
func awaitListener() {
	listening := fmt.Sprintf(":%04X 00000000:0000 0A", ucxPort)
	for range 2000 {
		if strings.Contains(string(must(os.ReadFile("/proc/net/tcp"))), listening) {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
	log.Fatal("the server of ucx_perftest did not start to listen")
}
