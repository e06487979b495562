package dashboard

import (
	"math"
	"net/http"
	"net/url"
	"strconv"

	"lockstep/internal/runlog"
)

// parameters reads a request's values, and remembers one that was wrong. An empty one counts as not given.
type parameters struct {
	url.Values
	err error
}

func parametersOf(r *http.Request, fromPath ...string) *parameters {
	p := &parameters{Values: r.URL.Query()}
	for _, name := range fromPath {
		p.Set(name, r.PathValue(name))
	}
	return p
}

func (p *parameters) refuse(name, wanted string) {
	p.err = refusef(http.StatusBadRequest, "%s must be %s, and not %.40q", name, wanted, p.Get(name))
}

func (p *parameters) given(name string) bool { return p.Get(name) != "" }

func (p *parameters) whole(name string) int64 {
	value, err := strconv.ParseUint(p.Get(name), 10, 62)
	if err != nil && p.given(name) {
		p.refuse(name, "a whole number, 0 or more")
	}
	return int64(value)
}

func (p *parameters) number(name string) *float64 {
	if !p.given(name) {
		return nil
	}
	value, err := strconv.ParseFloat(p.Get(name), 64)
	if err != nil || math.IsNaN(value) {
		p.refuse(name, "a number")
	}
	return &value
}

func (p *parameters) flag(name string) bool {
	value, err := strconv.ParseBool(p.Get(name))
	if err != nil && p.given(name) {
		p.refuse(name, "1 or 0")
	}
	return value
}

func (p *parameters) descending() bool {
	order := p.Get("order")
	if order != "" && order != "asc" && order != "desc" {
		p.refuse("order", "asc or desc")
	}
	return order == "desc"
}

func (p *parameters) filter() runlog.Filter {
	f := runlog.Filter{
		From: int(p.whole("from")), To: int(p.whole("to")), Min: p.number("min"), Max: p.number("max"),
		Row: p.Get("row"), Text: p.Get("q"), Failed: p.flag("error"), Truncated: p.flag("truncated"),
	}
	last := "to"
	if p.given("step") {
		f.From, f.To, last = int(p.whole("step")), int(p.whole("step")), "step"
	}
	if p.given(last) && f.To == 0 {
		p.refuse(last, "a whole number, 1 or more")
	}
	if p.given("group") {
		f.Group = new(int(p.whole("group")))
	}
	return f
}
