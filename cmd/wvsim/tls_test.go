package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/internal/testcert"
)

func tlsFlags(f testcert.Files) string {
	return fmt.Sprintf(" --tls-cert %s --tls-key %s --tls-ca %s", f.Cert, f.Key, f.CA)
}

func TestCommandsUseTLS(t *testing.T) {
	files := testcert.New().Write(t.TempDir(), "host")
	const onTCP = " --transport auto:tcp"
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	addr, served := listening(ctx, t, "serve"+onTCP+tlsFlags(files))
	const perf = "perf --op write,conn --size 64 --measure latency --duration 1ms"
	for _, command := range []string{"ping", "bench -n 1", perf} {
		command += " --connect " + addr + onTCP
		r := wvsim(ctx, command+tlsFlags(files))
		assert.Zero(t, r.status, r.stderr)
		assert.Contains(t, wvsim(ctx, command).stderr, "the server uses TLS")
		assert.Contains(t, wvsim(ctx, command+" --tls-ca "+files.CA).stderr, "certificate required")
	}
	for _, withItsOwnServer := range []string{"bench -n 1", perf, "stress --duration 100ms"} {
		r := wvsim(ctx, withItsOwnServer+onTCP+tlsFlags(files))
		assert.Zero(t, r.status, r.stderr)
	}
	stop()
	assert.Zero(t, served().status)
}

func TestWrongFlagsOfTLSAreNamed(t *testing.T) {
	files := testcert.New().Write(t.TempDir(), "host")
	for _, command := range []string{"serve", "perf", "bench", "ping", "stress"} {
		for args, want := range map[string]string{
			tlsFlags(files): "do not apply to iwarp: use --transport auto",
			" --transport mux+auto" + tlsFlags(files):                             "do not apply to mux+auto",
			" --transport auto --tls-cert " + files.Cert:                          "give both --tls-cert and --tls-key",
			" --transport auto --tls-ca " + files.CA:                              "a server needs --tls-cert and --tls-key",
			" --transport auto" + tlsFlags(files) + " --tls-key " + files.CA:      "--tls-cert and --tls-key: tls: ",
			" --transport auto" + tlsFlags(files) + " --tls-ca " + files.Key:      "has no certificate in PEM",
			" --transport auto" + tlsFlags(files) + " --tls-ca " + files.CA + "x": "--tls-ca: open ",
		} {
			r := wvsim(t.Context(), command+args)
			assert.Equal(t, 2, r.status, command+args)
			assert.Contains(t, r.stderr, want)
		}
	}
}
