package layout

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlock = regexp.MustCompile("(?s)```.*?```")
	localLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// GitHub leaves these characters out of a heading's anchor.
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	tree := os.DirFS("../..")
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/reference/*.md"} {
		pages, err := fs.Glob(tree, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, pages, pattern)
		for _, page := range pages {
			for _, link := range localLink.FindAllStringSubmatch(prose(t, tree, page), -1) {
				target, anchor := page, link[2]
				if link[1] != "" {
					target = path.Join(path.Dir(page), link[1])
				}
				_, err := fs.Stat(tree, target)
				assert.NoError(t, err, "a link in %s", page)
				if err == nil && anchor != "" {
					assert.Contains(t, anchors(prose(t, tree, target)), anchor, "a link from %s to %s", page, target)
				}
			}
		}
	}
}

// prose returns a page without its blocks of code.
func prose(t *testing.T, tree fs.FS, page string) string {
	text, err := fs.ReadFile(tree, page)
	require.NoError(t, err)
	return codeBlock.ReplaceAllString(string(text), "")
}

func anchors(text string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}
