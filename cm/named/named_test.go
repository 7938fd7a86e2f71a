package named_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNames(t *testing.T) {
	for name, want := range map[string]named.Driver{
		"Auto":                {Transport: "auto"},
		"AUTO:Tcp":            {Transport: "auto", Paths: "tcp"},
		"iwarp":               {Transport: "iwarp"},
		" iWARP\r\n":          {Transport: "iwarp"},
		"MUX+Shm":             {Transport: "shm", Mux: true},
		"rdmacm":              {Transport: "rdmacm"},
		"RDMACM:roceP2p1s0f0": {Transport: "rdmacm", Device: "roceP2p1s0f0"},
		"mux+rdmacm:mlx5_0":   {Transport: "rdmacm", Device: "mlx5_0", Mux: true},
	} {
		got, err := named.Parse(name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		again, err := named.Parse(got.String())
		require.NoError(t, err)
		assert.Equal(t, want, again)
	}
}

func TestAWrongNameListsTheRightOnes(t *testing.T) {
	for _, name := range []string{"", "tcp", "sim", "mux", "mux+", "mux+mux+iwarp", "iwarp+mux", "iwarp:eth0", "iwarp:tcp", "auto:", "shm:", "rdmacm:", "rdmacm: a", ":a", "\x1b[2J"} {
		_, err := named.Parse(name)
		require.ErrorContains(t, err, named.Usage, name)
		assert.NotContains(t, err.Error(), "\x1b")
	}
	_, err := named.Driver{Transport: "shm", Device: "a"}.Open(cm.Options{})
	assert.ErrorContains(t, err, `"shm:a"`)
}

func TestAnUnknownPathIsNamed(t *testing.T) {
	for _, paths := range []string{"udp", "shm,", "tcp;shm", "\x1b[2J"} {
		_, parsing := named.Parse("auto:" + paths)
		_, opening := named.Driver{Transport: "auto", Paths: paths}.Open(cm.Options{})
		for _, err := range []error{parsing, opening} {
			require.ErrorContains(t, err, "want any of shm,rdma,tcp", paths)
			assert.NotContains(t, err.Error(), "\x1b")
		}
	}
}

func TestOpensWhatIsNamed(t *testing.T) {
	names := []string{"auto", "auto:tcp", "iwarp", "mux+iwarp"}
	if runtime.GOOS == "linux" {
		names = append(names, "shm", "mux+shm", "auto:shm", "auto:RDMA,Shm")
	}
	for _, name := range names {
		d, err := named.Parse(name)
		require.NoError(t, err)
		transport, err := d.Open(cm.Options{})
		require.NoError(t, err)
		network, _, _ := strings.Cut(name, ":")
		assert.Equal(t, network, transport.Limits().Network)
		assert.NoError(t, transport.Close(t.Context()))
	}
	_, err := named.Driver{Transport: "rdmacm", Device: "missing", Mux: true}.Open(cm.Options{})
	assert.ErrorContains(t, err, "rdmacm: ")
}

func TestFlagAndJSON(t *testing.T) {
	var config struct{ Driver named.Driver }
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.TextVar(&config.Driver, "transport", config.Driver, named.Usage)
	assert.Equal(t, "iwarp", flags.Lookup("transport").DefValue)
	require.NoError(t, flags.Parse([]string{"-transport", "Mux+SHM"}))
	require.Error(t, flags.Parse([]string{"-transport", "tcp"}))

	text, err := json.Marshal(config)
	require.NoError(t, err)
	assert.JSONEq(t, `{"Driver": "mux+shm"}`, string(text))
	require.NoError(t, json.Unmarshal([]byte(`{"Driver": "rdmacm:rxe0"}`), &config))
	assert.Equal(t, named.Driver{Transport: "rdmacm", Device: "rxe0"}, config.Driver)
}

func TestTLSIsNeverLeftOut(t *testing.T) {
	for name, hasTLS := range map[string]bool{"auto": true, "auto:tcp": true, "iwarp": false, "shm": false, "mux+auto": false} {
		d := named.Driver{TLS: new(tls.Config)}
		require.NoError(t, d.UnmarshalText([]byte(name)))
		transport, err := d.Open(cm.Options{})
		if !hasTLS {
			assert.ErrorIs(t, err, errors.ErrUnsupported, name)
			continue
		}
		require.NoError(t, err)
		_, err = transport.Listen("127.0.0.1:0", nil)
		assert.ErrorContains(t, err, "a listener with Driver.TLS needs Certificates")
		assert.NoError(t, transport.Close(t.Context()))
	}
}
