package stress

import (
	"cmp"
	"encoding/json"
	"fmt"
	"sync"
)

// record is what one side of a remote round has done so far.
type record struct {
	Addr        string `json:",omitzero"` // where it listens
	Established bool
	Stayed      bool // it went on receiving until the connection had ended and nothing was held
	Account     account
	Closed      bool    `json:",omitzero"` // it has closed its provider, so the record is final
	Closing     closing `json:",omitzero"`
	Broken      string  `json:",omitzero"` // the first broken promise that it saw by itself
}

// journal guards a record. In a peer process it writes each version to a pipe, so that
// what the parent reads after a kill is true, though it may not be all.
type journal struct {
	mu     sync.Mutex
	record record
	pipe   *json.Encoder // nil in the parent
}

func (j *journal) update(change func(*record)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.record)
	if j.pipe != nil {
		_ = j.pipe.Encode(&j.record) // fails only when the parent has gone
	}
}

func (j *journal) fail(format string, args ...any) {
	j.update(func(r *record) { r.Broken = cmp.Or(r.Broken, fmt.Sprintf(format, args...)) })
}
