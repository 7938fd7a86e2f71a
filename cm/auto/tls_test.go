package auto

import "github.com/wv/wv/internal/testcert"

var authority = testcert.New()
