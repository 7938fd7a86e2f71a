package layout

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/wv/wv/"

// rules says what a package may depend on, directly or not, besides the standard
// library. The first rule that matches it applies.
var rules = []struct{ packages, allowed string }{
	{`cm`, ``},
	{`irp|workqueue`, `internal/(fifo|list|poll)|golang\.org/x/sys/cpu`},
	{`cm/cmtest`, `cm|` + testify},
	{`cm/rdmacm`, `cm|workqueue|` + small},
	{`cm/named`, `cm|cm/(auto|iwarp|mux|rdmacm|shm)|workqueue|` + small},
	{`cm/.*`, `cm|` + small},
	{`endpoint`, core},
	{`endpoint/endpointtest`, `endpoint|cm/sim|` + core},
	{`endpoint/metrics`, `endpoint|` + core + `|[^/]+\..*`},
	{`endpoint/.*`, `endpoint|` + core},
}

const (
	small   = `(.*/)?internal/.*|golang\.org/x/(sync|sys)/.*`
	core    = `cm|irp|workqueue|` + small
	testify = `github\.com/stretchr/testify/.*|go\.yaml\.in/.*`
)

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	for name, env := range map[string][]string{
		"linux":   {"GOOS=linux", "CGO_ENABLED=0"},
		"rdma":    {"GOOS=linux", "CGO_ENABLED=1", "GOFLAGS=-tags=rdma"},
		"darwin":  {"GOOS=darwin", "GOARCH=arm64"},
		"windows": {"GOOS=windows", "GOARCH=amd64"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			deps := dependencies(t, env, "-deps", "./cm/...", "./endpoint/...", "./irp/...", "./workqueue/...")
			require.Contains(t, deps["endpoint"], "workqueue")
			require.Contains(t, deps["cm/iwarp"], "cm")
			for pkg := range deps {
				for _, rule := range rules {
					if matches(rule.packages, pkg) {
						for _, dep := range deps[pkg] {
							_, listed := deps[dep]
							assert.True(t, !listed || matches(rule.allowed, dep), "%s depends on %s", pkg, dep)
						}
						break
					}
				}
			}
		})
	}
}

// The top-level internal directory has only what lies below package endpoint, or beside it.
func TestNothingInInternalImportsEndpoint(t *testing.T) {
	t.Parallel()
	deps := dependencies(t, []string{"GOOS=linux"}, "-test", "-tags=guest,netns", "./internal/...")
	require.Contains(t, deps["internal/guard.test"], "cm", "the tests are covered")
	for pkg := range deps {
		assert.False(t, slices.Contains(deps[pkg], "endpoint"), "%s depends on endpoint", pkg)
	}
}

func matches(pattern, s string) bool { return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(s) }

// dependencies has a key for each package outside the standard library that "go list" gives for
// args, with all that it depends on.
func dependencies(t *testing.T, env []string, args ...string) map[string][]string {
	const format = `{{if not .Standard}}{{.ImportPath}} {{join .Deps " "}}{{end}}`
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", format}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = "../..", append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	deps := map[string][]string{}
	short := strings.NewReplacer(module, "", " internal/", " std/internal/")
	for line := range strings.Lines(short.Replace(string(out))) {
		names := strings.Fields(line)
		deps[names[0]] = append(deps[names[0]], names[1:]...) // A package is listed again as its tests have it.
	}
	return deps
}
