package stress

import (
	"encoding/json"
	"sync"

	"github.com/wv/wv/cm"
)

// record is what one end has done so far. A round in one process uses only its account.
type record struct {
	account
	Addr        string    `json:",omitzero"` // where it listens
	Remote      cm.Remote // its memory
	Established bool
	Cuts        int64   `json:",omitzero"`
	Stayed      bool    // it went on receiving until the connection had ended and nothing was held
	Closed      bool    `json:",omitzero"` // it has closed its provider, so the record is final
	Closing     closing `json:",omitzero"`
}

// journal guards a record. In a peer process it writes each version to a pipe, so that
// what the parent reads after a kill is true, though it may not be all.
type journal struct {
	recording sync.Mutex
	record
	pipe *json.Encoder // nil in the parent
}

func (j *journal) note(change func(*record)) {
	j.recording.Lock()
	defer j.recording.Unlock()
	change(&j.record)
	if j.pipe != nil {
		_ = j.pipe.Encode(&j.record) // fails only when the parent has gone
	}
}
