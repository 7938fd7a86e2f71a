package endpointtest

import (
	"context"
	"fmt"
	"regexp"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const labelKey = "endpointtest"

var (
	labels    sync.Map // of each running test that has opened a provider
	lastLabel atomic.Int64
)

// watchGoroutines labels the caller, whose new goroutines inherit that. A test's
// first call registers the check, which so runs after all its providers have closed.
func watchGoroutines(t testing.TB) {
	t.Helper()
	stored, again := labels.LoadOrStore(t, strconv.FormatInt(lastLabel.Add(1), 10))
	label := stored.(string)
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels(labelKey, label)))
	if again {
		return
	}
	t.Cleanup(func() {
		t.Helper()
		labels.Delete(t)
		pprof.SetGoroutineLabels(context.Background())
		report(t, settle(func() []string { return labelled(label) }), describeGoroutine)
	})
}

// labelled returns the stacks of the goroutines that have the label.
func labelled(label string) []string {
	mark := fmt.Sprintf("%q:%q", labelKey, label)
	return slices.DeleteFunc(profile(1), func(stack string) bool {
		// The first signal.Notify starts a goroutine that the process keeps.
		return !strings.Contains(stack, mark) || strings.Contains(stack, "os/signal.loop")
	})
}

var sourceLine = regexp.MustCompile(`(?m)\t[^\t\n]+:\d+$`)

// describeGoroutine finds the stack again in the other form of the profile, which has
// no labels but says where each goroutine was started.
func describeGoroutine(stack string) string {
	lines := sourceLine.FindAllString(stack, -1)
	for _, full := range profile(2) {
		if !slices.ContainsFunc(lines, func(line string) bool { return !strings.Contains(full, line) }) {
			return "leaked " + full
		}
	}
	return "leaked goroutine\n" + stack // it is running, and has moved on
}

func profile(debug int) []string {
	var b strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&b, debug) // a Builder never fails
	return strings.Split(b.String(), "\n\n")
}
