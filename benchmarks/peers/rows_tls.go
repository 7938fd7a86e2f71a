package main

// These rows have mutual TLS on both sides of the comparison. Go's crypto/tls also resumes its sessions.

const wvsimTLS = " --tls-cert CERTS/host.crt --tls-key CERTS/host.key --tls-ca CERTS/host-ca.crt"

func (w work) onProbeWithTLS(label, network, job string) subject {
	return w.onProbe(label, network+" -tls CERTS", job)
}

// besideTLS sets the calls of an endpoint beside a tls.Conn.
func (w work) besideTLS(name, title string, target float64) row {
	own := w.onWv("single")
	own.client += wvsimTLS
	rival := w.onProbeWithTLS("crypto/tls", "tcp", w.plainJob())
	return newRow("tls-"+name, autoTCP+" with TLS, "+title, own, target, rival)
}

// asConnWithTLS sets rdmanet beside a tls.Conn.
func (w work) asConnWithTLS(name, title string, target float64) row {
	own, rival := w.onProbeWithTLS("", w.transport, w.op), w.onProbeWithTLS("crypto/tls", "tcp", w.op)
	return newRow("tls-"+name, autoTCP+" with TLS, "+title, own, target, rival)
}

var tlsDataRows = []row{
	trips(autoTCP, "send", small, 1).besideTLS("trips", "57-byte round trips", 1),
	trips(autoTCP, "send", small, 1000).besideTLS("trips-1000", "round trips on 1,000 connections", 5),
	stream(autoTCP, "write", large).besideTLS("write-1m", "1,000,003-byte Writes", 0.9),
}

var tlsConnRows = []row{
	trips(autoTCP, "trips", small, 1).asConnWithTLS("trips", "57-byte round trips", 1),
	trips(autoTCP, "trips", small, 1000).asConnWithTLS("trips-1000", "round trips on 1,000 connections", 5),
	stream(autoTCP, "stream", large).asConnWithTLS("stream-1m", "1,000,003-byte Writes", 0.9),
	trips(autoTCP, "dial", small, 1).asConnWithTLS("dial", "Dial, one exchange, Close", 25),
	trips(autoTCP, "dial", small, 16).asConnWithTLS("dial-x16", "Dial, one exchange, Close, 16 at a time", 25),
}
