package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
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
	{`cm/auto`, `cm|cm/rdmacm|workqueue|` + small},
	{`cm/.*`, `cm|` + small},
	{`endpoint`, core},
	{`endpoint/endpointtest`, `endpoint|cm/sim|` + core},
	{`endpoint/metrics`, `endpoint|` + core + `|[^/]+\..*`},
	{`endpoint/.*`, `endpoint|` + core},
}

const (
	small   = `(.*/)?internal/.*|golang\.org/x/(sync|sys)/.*`
	core    = `cm|irp|workqueue|` + small
	testify = `github\.com/stretchr/testify/.*`
)

func TestImportsRunOneWay(t *testing.T) {
	graph := readImports(t)
	require.Contains(t, graph.dependencies("endpoint"), "workqueue")
	require.Contains(t, graph.dependencies("cm/named"), "cm/internal/link", "indirect imports are covered")
	for pkg := range graph {
		for _, rule := range rules {
			if matches(rule.packages, pkg) {
				for _, dep := range graph.dependencies(pkg) {
					assert.True(t, matches(rule.allowed, dep), "%s depends on %s", pkg, dep)
				}
				break
			}
		}
	}
}

// The top-level internal directory has only what lies below package endpoint, or beside it.
func TestNothingInInternalImportsEndpoint(t *testing.T) {
	graph := readImports(t)
	require.Contains(t, graph.dependencies(testsOf+"internal/guard"), "cm", "the tests are covered")
	for pkg := range graph {
		if strings.HasPrefix(strings.TrimPrefix(pkg, testsOf), "internal/") {
			assert.NotContains(t, graph.dependencies(pkg), "endpoint", "%s depends on endpoint", pkg)
		}
	}
}

func matches(pattern, s string) bool { return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(s) }

// testsOf, in front of a package, names that package's tests.
const testsOf = "the tests of "

// imports has what each package of this module imports from outside the standard library.
type imports map[string][]string

// readImports takes no notice of build constraints, and so covers every system and tag at once.
func readImports(t *testing.T) imports {
	graph, tree := imports{}, os.DirFS("../..")
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".go" {
			return err
		}
		source, err := fs.ReadFile(tree, name)
		require.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		require.NoError(t, err)
		pkg := path.Dir(name)
		if strings.HasSuffix(name, "_test.go") {
			pkg = testsOf + pkg
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			if host, _, _ := strings.Cut(imported, "/"); strings.Contains(host, ".") {
				graph[pkg] = append(graph[pkg], strings.TrimPrefix(imported, module))
			}
		}
		return nil
	}))
	return graph
}

// dependencies lists what pkg imports, directly or through other packages of this module.
func (graph imports) dependencies(pkg string) []string {
	found := []string{pkg}
	for i := 0; i < len(found); i++ {
		for _, imported := range graph[found[i]] {
			if !slices.Contains(found, imported) {
				found = append(found, imported)
			}
		}
	}
	return found[1:]
}
