package sim

// Call names a call to the transport.
type Call string

// The methods of [cm.Driver], [cm.Transport] and [cm.ID] have their own names.
const (
	Open       Call = "Open"
	Close      Call = "Close"
	Listen     Call = "Listen"
	Unlisten   Call = "Unlisten" // a listener's Destroy
	Register   Call = "Register"
	Deregister Call = "Deregister" // a registration's Close
	Grant      Call = "Grant"
	Revoke     Call = "Revoke" // a window's Close
	NewID      Call = "NewID"
	Bind       Call = "Bind"
	Resolve    Call = "Resolve"
	Connect    Call = "Connect"
	Establish  Call = "Establish"
	Accept     Call = "Accept"
	Reject     Call = "Reject" // also Refuse
	Post       Call = "Post"
	Disconnect Call = "Disconnect"
	Destroy    Call = "Destroy"
)

// Trace is a record of calls.
type Trace struct{ fault *Fault }

// Trace records each call as it begins, until [Faults.Clear].
func (s *Faults) Trace() *Trace { return &Trace{s.add(&Fault{kind: kind{action: trace}})} }

// Take returns the calls since the last Take, in order.
func (t *Trace) Take() []Call {
	table := &t.fault.aim.fabric.faults
	table.mu.Lock()
	defer table.mu.Unlock()
	calls := t.fault.calls
	t.fault.calls = nil
	return calls
}

// begin starts every call, before the fabric's lock is taken. It returns the
// injected failure, if there is one.
func (d *Device) begin(call Call) error {
	t := &d.fabric.faults
	if !t.armed.Load() {
		return nil
	}
	t.mu.Lock()
	for _, f := range t.active {
		if f.kind.action == trace && f.aimsAt(d) {
			f.calls = append(f.calls, call)
		}
	}
	t.mu.Unlock()
	if f := d.strike(kind{action: hold, call: call}, nil); f != nil {
		<-f.cleared
	}
	if f := d.strike(kind{action: fail, call: call}, nil); f != nil {
		return f.err
	}
	return nil
}
