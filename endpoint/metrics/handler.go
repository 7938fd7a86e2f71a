package metrics

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/wv/wv/endpoint"
)

const defaultLimit = 100

// NewHandler returns a page that shows p's endpoints, worst first, and its recent failures. It
// may be served at any path, and takes these query parameters:
//
//	addr=10.0.0.7   only those whose local or remote address has this text
//	limit=1000      how many endpoints to list; the default is 100
//	format=json     the same as JSON
//
// It changes nothing, and shows no message, key or private data but the start of a Reject's. It does
// show the peers' addresses and checks no credentials, so serve it where only operators reach it.
func NewHandler(p *endpoint.Provider, name string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		q, err := parseQuery(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		report := newReport(p, name, q)
		header := w.Header()
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'")
		// Writing fails only if the client has gone.
		if q.json {
			header.Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(report)
		} else {
			header.Set("Content-Type", "text/html; charset=utf-8")
			_ = page.Execute(w, report)
		}
	})
}

// query is what a request asks for.
type query struct {
	addr  string
	limit int
	json  bool
}

func parseQuery(r *http.Request) (query, error) {
	values := r.URL.Query()
	get := func(key string) string { return strings.ToLower(strings.TrimSpace(values.Get(key))) }
	q := query{addr: get("addr"), limit: defaultLimit, json: get("format") == "json"}
	if format := get("format"); format != "" && format != "html" && !q.json {
		return q, fmt.Errorf("format is %+.64q, want html or json", format)
	}
	if text := get("limit"); text != "" {
		limit, err := strconv.Atoi(text)
		if err != nil || limit < 0 {
			return q, fmt.Errorf("limit is %+.64q, want a number of endpoints", text)
		}
		q.limit = limit
	}
	return q, nil
}
