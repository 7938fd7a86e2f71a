package endpoint

// Grants returns how many the region still holds on to.
func (r *Region) Grants() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.grants.Len()
}
