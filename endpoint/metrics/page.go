package metrics

import (
	_ "embed"
	"fmt"
	"html/template"
	"time"

	"github.com/wv/wv/endpoint"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"age":     age,
	"size":    size,
	"int64":   func(n int) int64 { return int64(n) },
	"explain": func(reason string) string { return explanations[reason] },
}).Parse(pageSource))

var explanations = map[string]string{
	endpoint.ReadsHeldUp.String():      "Unreceived messages hold up Reads. Post receives, or release the pool's buffers.",
	endpoint.NoPoolBuffer.String():     "Messages wait for a buffer: the pool is empty, or this endpoint holds its share.",
	endpoint.NotReceiving.String():     "Messages have arrived, and this side is not receiving them.",
	endpoint.PeerNotReceiving.String(): "The peer is pushing back: it has stopped, or is not receiving.",
	endpoint.NoAnswer.String():         "The peer has not answered.",
}

func age(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Microsecond).String()
}

func size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	n, prefixes := float64(bytes)/1024, "KMGTPE"
	for n >= 1024 {
		n, prefixes = n/1024, prefixes[1:]
	}
	return fmt.Sprintf("%.1f %ciB", n, prefixes[0])
}
