package endpoint

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
)

// A closing listener rejects the requests in its backlog. No application has seen those, and
// their clients must know it to try again, say at the server that takes over. So the reject
// carries a fixed text, which is short enough for every transport.
const untakenData = "wv: the listener has closed, and its application has not seen this request"

var errUntaken = fmt.Errorf("%w: %w, whose listener has closed", cm.ErrRefused, &cm.RejectError{})

// rejectUntaken answers a request that GetRequest has not returned.
func (ep *Endpoint) rejectUntaken() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if allowed := ep.move(onReject); allowed {
		data := []byte(untakenData)
		_ = ep.reject(data[:min(len(data), ep.provider.limits.RejectData)]) // the client may have gone
	}
}

// isUntaken reports whether a Connect's error comes from the peer's rejectUntaken.
func isUntaken(err error) bool {
	rejected, ok := errors.AsType[*cm.RejectError](err)
	return ok && string(bytes.TrimRight(rejected.Data, "\x00")) == untakenData
}
