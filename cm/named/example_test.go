package named_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
)

func Example() {
	var config struct {
		Transport named.Driver `json:"transport"`
	}
	if err := json.Unmarshal([]byte(`{"transport": "mux+iWARP"}`), &config); err != nil {
		log.Fatal(err)
	}
	p, err := endpoint.Open(config.Transport, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Limits().Network, p.Close())
	// Output: mux+iwarp <nil>
}
