package meter

import (
	"encoding/json"
	"time"
)

// Micros is a time that JSON has in microseconds.
type Micros time.Duration

// MarshalJSON implements [json.Marshaler].
func (m Micros) MarshalJSON() ([]byte, error) {
	return json.Marshal(float64(m) / float64(time.Microsecond))
}

// String gives the time to three digits.
func (m Micros) String() string {
	d, unit := time.Duration(m), time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

// Mean returns the share of total for each of count, or 0 if there is nothing to share.
func Mean(total time.Duration, count int64) Micros { return Micros(total) / Micros(max(count, 1)) }

// Rate is how many things were done in a time.
type Rate struct {
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`
}

// NewRate returns the rate of count things in elapsed.
func NewRate(count int64, elapsed time.Duration) Rate {
	return Rate{elapsed.Seconds(), float64(count) / max(elapsed, 1).Seconds()}
}
