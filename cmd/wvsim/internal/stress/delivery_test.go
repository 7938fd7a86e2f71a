package stress

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
)

func TestTheRuleOfDelivery(t *testing.T) {
	var (
		three    = account{Sent: 3}
		told     = account{Sent: 3, Told: true}
		flushed  = account{Sent: 3, Flushed: 3}
		one      = account{Received: 1}
		oneNil   = account{Received: 1, EndedNil: true}
		hungUp   = account{Received: 1, EndedNil: true, HungUp: true}
		all      = account{Received: 3, EndedNil: true}
		short    = flow{from: three, to: one}
		counted  = closing{Undelivered: 1}
		reported = closing{Undelivered: 1, Told: true}
	)
	for name, c := range map[string]struct {
		flows            []flow
		sender, receiver closing
		want             string
	}{
		"all arrived":              {flows: []flow{{from: three, to: all, owed: true, calm: true}}},
		"the connection told":      {flows: []flow{{from: told, to: one}}, sender: counted},
		"Close told":               {flows: []flow{short}, sender: reported},
		"the receiver counted":     {flows: []flow{{from: flushed, to: one}}, receiver: closing{Unreceived: 2}},
		"each way for one":         {flows: []flow{short, short}, sender: reported, receiver: closing{Unreceived: 2}},
		"the receiver hung up":     {flows: []flow{{from: three, to: hungUp}}, sender: reported},
		"the transport hides":      {flows: []flow{{from: three, to: oneNil, masked: true}}, sender: reported},
		"an alarm when disturbed":  {flows: []flow{{from: told, to: all}}, sender: counted},
		"a pool and Close told":    {flows: []flow{{from: account{Sent: 3, ToldLate: true}, to: one}}, sender: reported},
		"told twice":               {flows: []flow{{from: told, to: one}}, sender: reported, want: "the reports disagree"},
		"nobody told":              {flows: []flow{short}, want: "a silent loss"},
		"one report for two":       {flows: []flow{short, short}, sender: reported, want: "a silent loss"},
		"too few counted":          {flows: []flow{short}, receiver: closing{Unreceived: 1}, want: "a silent loss"},
		"a Write is missing":       {flows: []flow{{from: account{Wrote: 1}}}, receiver: closing{Unreceived: 9}, want: "a silent loss"},
		"dropped behind a nil end": {flows: []flow{{from: three, to: hungUp}}, receiver: closing{Unreceived: 2}, want: "a silent loss"},
		"nil at the receiver":      {flows: []flow{{from: told, to: oneNil}}, sender: counted, want: "a nil end hides"},
		"nil at the sender":        {flows: []flow{{from: account{Sent: 3, EndedNil: true}, to: one}}, sender: reported, want: "a false confirmation"},
		"Flush was wrong":          {flows: []flow{{from: flushed, to: one}}, sender: reported, want: "a false confirmation"},
		"no excuse":                {flows: []flow{{from: told, to: one, owed: true}}, sender: counted, want: "a lost message"},
		"the connection's alarm":   {flows: []flow{{from: told, to: all, calm: true}, short}, sender: counted, want: "a false alarm"},
		"Close's alarm":            {flows: []flow{{from: three, to: all, calm: true}}, sender: reported, want: "a false alarm"},
		"counted, and not told":    {flows: []flow{short}, sender: counted, want: "the reports disagree"},
		"told, and not counted":    {flows: []flow{{from: told, to: one}}, want: "the reports disagree"},
	} {
		t.Run(name, func(t *testing.T) {
			var f harness.Failures
			checkFlows(&f, c.flows, c.sender, c.receiver)
			if c.want == "" {
				assert.NoError(t, f.Err())
			} else {
				assert.ErrorContains(t, f.Err(), c.want)
			}
		})
	}
}

func TestOnlyARefusedInvalidationIsExcused(t *testing.T) {
	send, write, invalidation := transfer{kind: cm.OpSend}, transfer{kind: cm.OpWrite}, transfer{kind: cm.OpSend, key: 1}
	for name, c := range map[string]struct {
		transfers []transfer
		mishap    call
		received  int
		want      int // of the two Sends, how many still count
	}{
		"refused":                    {[]transfer{write, send, invalidation, send}, closeRegion, 1, 1},
		"an earlier Send is missing": {[]transfer{send, invalidation}, closeRegion, 0, 1},
		"it has arrived":             {[]transfer{send, invalidation}, closeRegion, 2, 2},
		"the grant was open":         {[]transfer{send, invalidation}, disconnect, 1, 2},
		"a Send succeeded behind it": {[]transfer{invalidation, send}, closeRegion, 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			e := &end{plan: &plan{transfers: c.transfers}, peer: &end{plan: &plan{mishap: mishap{call: c.mishap}}}}
			e.Sent, e.Flushed, e.peer.Received = 2, 2, c.received
			assert.Equal(t, account{Sent: c.want, Flushed: c.want}, e.withoutRefusedInvalidation())
		})
	}
}
