package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const asProgram = "WV_NVME_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// program is the example in a process of its own.
type program struct {
	*exec.Cmd
	addr string
	log  *bufio.Reader
}

func start(t *testing.T, args ...string) program {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testnet.Patience)
	p := program{Cmd: exec.CommandContext(ctx, os.Args[0], append([]string{"-nqn", testNQN}, args...)...)}
	p.Env = append(os.Environ(), asProgram+"=1")
	stderr, err := p.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, p.Start())
	p.log = bufio.NewReader(stderr)
	t.Cleanup(func() {
		cancel()
		if rest, _ := io.ReadAll(p.log); t.Failed() {
			t.Logf("the program's log:\n%s", rest)
		}
		_ = p.Wait()
	})
	line, _ := p.log.ReadString('\n')
	match := regexp.MustCompile(`listening addr=(\S+)`).FindStringSubmatch(line)
	require.NotNil(t, match, line)
	p.addr = match[1]
	return p
}

// interrupt requires a clean exit, and returns the log.
func (p program) interrupt(t *testing.T) string {
	require.NoError(t, p.Process.Signal(os.Interrupt))
	log, _ := io.ReadAll(p.log)
	require.NoError(t, p.Wait(), "%s", log)
	return string(log)
}

func TestTheProgramServesUntilInterrupted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be interrupted")
	}
	p := start(t, "-listen", "127.0.0.1:0", "-size", "3", "-transport", "iWARP")
	hosts := (&testnet.Net{Driver: iwarp.Driver{}}).Provider(t, endpoint.Config{})
	admin, io, _ := attach(t, hosts, p.addr, 0)
	namespace := make([]byte, 4096)
	admin.must(newCommand(6, io.namespace, 0), namespace)
	assert.EqualValues(t, 3<<20, le.Uint64(namespace)<<namespace[130])
	io.writeAndReadBack(0x4f, pieces(9, 1))

	forger, payload := dialQueue(t, hosts, p.addr, 0), connectPayload(0xffff)
	copy(payload[256:], "\x1b[2J\n")
	assert.EqualValues(t, 0x4182, forger.do(connectCommand(0, 0), payload).status)

	log := p.interrupt(t)
	assert.Equal(t, 3, strings.Count(log, "queue ended"), log)
	assert.Contains(t, log, `\x1b[2J\n`)
	assert.NoError(t, io.ep.NotifyDisconnect().Wait(testnet.Context(t)))
}

// Linux reconnects, and repeats the commands that it had queued before it asks what disks there are.
func TestCommandsForAnEarlierRunsDiskFail(t *testing.T) {
	hosts := (&testnet.Net{Driver: iwarp.Driver{}, MayLose: true}).Provider(t, endpoint.Config{})
	_, earlier, _ := attach(t, hosts, start(t, "-listen", "127.0.0.1:0", "-size", "1").addr, 0)
	admin, io, _ := attach(t, hosts, start(t, "-listen", "127.0.0.1:0", "-size", "1").addr, 0)
	block := bytes.Repeat([]byte{0xee}, 4096)
	for _, c := range []command{readCommand(0, 1), writeCommand(0, 1)} {
		assert.EqualValues(t, 0x400b, io.do(inNamespace(earlier.namespace, c), block).status)
	}
	assert.EqualValues(t, 0x400b, io.do(newCommand(0, earlier.namespace), nil).status, "Flush")
	assert.NotContains(t, block, byte(0))
	io.must(inNamespace(io.namespace, readCommand(0, 1)), block)
	assert.Equal(t, make([]byte, 4096), block)

	admin.must(newCommand(6, 0, 1), block)
	assert.Equal(t, io.namespace, le.Uint32(block[516:]), "the greatest valid id")
	admin.must(newCommand(6, max(io.namespace-1, 1), 0), block)
	assert.Equal(t, io.namespace == 1, le.Uint64(block) > 0, "an unused id has no blocks")
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]options{
		"-nqn has 0 bytes":   {mebibytes: 1},
		"-nqn has 224 bytes": {mebibytes: 1, nqn: strings.Repeat("n", 224)},
		"-size is 0":         {nqn: testNQN},
		"1073741824":         {mebibytes: 1 << 30, nqn: testNQN},
		"missing port":       {mebibytes: 1, nqn: testNQN, listen: "127.0.0.1"},
	} {
		assert.ErrorContains(t, run(t.Context(), o, slog.New(slog.DiscardHandler)), want)
	}
}
