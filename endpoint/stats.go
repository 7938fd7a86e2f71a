package endpoint

// Stats is a provider's figures at one moment.
type Stats struct {
	// Endpoints, Listeners and Regions are those not yet freed or closed. Endpoints
	// include the requests that wait in a backlog.
	Endpoints, Listeners, Regions int
	// IDs is the number of the endpoints' CM ids not yet destroyed.
	IDs int
	// Requests is the number of requests not yet complete.
	Requests int
	// RegisteredBytes counts towards [Config.MaxRegistered].
	RegisteredBytes int64
}

// Stats returns the current figures. It works after Close too.
func (p *Provider) Stats() Stats {
	s := Stats{IDs: int(p.ids.Load()), Requests: int(p.requests.Load())}
	s.Regions, s.RegisteredBytes = p.memory.Usage()
	p.mu.Lock()
	defer p.mu.Unlock()
	s.Endpoints, s.Listeners = p.endpoints.Len(), p.listeners.Len()
	return s
}
