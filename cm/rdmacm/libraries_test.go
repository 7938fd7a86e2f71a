//go:build rdma && linux && cgo

package rdmacm

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/wv/wv/cm"
	"github.com/stretchr/testify/require"
)

// The test runs itself again where the loader finds an empty file in a library's place.
func TestProgramStartsWithoutTheLibraries(t *testing.T) {
	if missing := os.Getenv("WV_MISSING_LIBRARY"); missing != "" {
		_, err := Driver{}.Open(cm.Options{})
		require.ErrorContains(t, err, missing)
		require.ErrorContains(t, err, "install libibverbs and librdmacm")
		return
	}
	for _, library := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, library), nil, 0o600))
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+dir, "WV_MISSING_LIBRARY="+library)
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}
