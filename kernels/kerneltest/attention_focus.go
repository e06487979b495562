package kerneltest

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

var (
	// evenSinks weigh about as much as a row's keys.
	evenSinks = []float64{3.5, -0.75}
	// extremeSinks take nearly all of the softmax, so much that exp overflows, and none of it.
	extremeSinks = []float64{24, 200, -1e4, -math.MaxFloat32}
)

func (f focus) String() string {
	switch {
	case f.window == 0:
		return "sinks"
	case f.sinks == nil:
		return fmt.Sprint("window-", f.window)
	}
	return fmt.Sprint("sinks-window-", f.window)
}

// focus uploads f for some heads.
func (r *rig) focus(f focus, h kernels.Heads) kernels.Focus {
	if f.sinks == nil {
		return kernels.Focus{Window: f.window}
	}
	sinks := mat.NewDense(1, h.Query, nil)
	sinks.Apply(func(_, head int, _ float64) float64 { return f.sink(head) }, sinks)
	return kernels.Focus{Window: f.window, Sinks: r.denseInput(kernels.F32, sinks)}
}

type focusCase struct {
	attentionCase
	focus
}

func (c focusCase) String() string { return fmt.Sprint(c.focus, "/", c.attentionCase) }

var (
	gptOSS = heads(64, 8, 64)
	// forked has branches that leave the trunk early and late, so that windows end before, at and after each
	// fork. A branch that a key's window has left comes before one that it has not.
	forked = []branch{{none, 30}, {0, 100}, {1, 70}, {2, 2}, {1, 1}, {1, 9}, {0, 40}, {none, 3}}
)

func focusCases(size Size) []focusCase {
	const span = kernels.SpanSize
	forest := attentionCase{"forest", heads(1, 1, 64), forked, 1.5}
	return sized(size, []focusCase{
		{attentionCase{"forest", heads(2, 1, 64), bushy, 1.5}, focus{1, evenSinks}},
		{attentionCase{"forest", heads(3, 1, 128), bushy, 1.5}, focus{19, nil}},
		{attentionCase{"forest", heads(2, 2, 64), bushy, 1.5}, focus{math.MaxInt, nil}},
		{forest, focus{1, nil}},
		{forest, focus{63, nil}},
		{forest, focus{64, evenSinks}},
		{forest, focus{65, nil}},
		{forest, focus{128, evenSinks}},
		{attentionCase{"extreme", heads(4, 2, 64), roots(66, 1), 1.5}, focus{0, extremeSinks}},
		{attentionCase{"large-scores", heads(1, 1, 64), roots(140), 8}, focus{40, evenSinks}},
		{attentionCase{"two-spans", heads(1, 1, 64), group(span-2, 45, 1), 1.5}, focus{30, evenSinks}},
		{attentionCase{"gpt-oss", gptOSS, group(6, 3, 1), 1.5}, focus{5, slices.Concat(evenSinks, extremeSinks, []float64{1})}},
	}, []focusCase{
		{attentionCase{"gpt-oss", gptOSS, group(150, 60, 1, 140), 1.5}, focus{128, evenSinks}},
		{attentionCase{"gpt-oss", gptOSS, bushy, 1.5}, focus{0, evenSinks}},
		{attentionCase{"five-spans", heads(1, 1, 128), group(1500, 600, 40), 1.5}, focus{span, nil}},
		{attentionCase{"five-spans", heads(2, 1, 64), group(1500, 600, 40), 1.5}, focus{2*span + 1, evenSinks}},
	})
}

// focusChecks cover windows and sinks.
func focusChecks(size Size) []Check {
	var checks []Check
	for _, c := range focusCases(size) {
		checks = append(checks,
			newCheck(fmt.Sprint("Attention/", c), func(r *rig) { checkAttention(r, c.attentionCase, c.focus) }),
			newCheck(fmt.Sprint("AttentionBackward/", c), func(r *rig) { checkAttentionBackward(r, c.attentionCase, c.focus) }),
		)
	}
	return slices.Concat(checks, focusDecodeChecks(size), focusCutChecks(size), focusSharingChecks(size))
}

// focusDecodeChecks slide the starts of windows over the edges of pages and spans.
func focusDecodeChecks(size Size) []Check {
	const page, span = kernels.PageSize, kernels.SpanSize
	type decodeCase struct {
		heads kernels.Heads
		schedule
		focus
	}
	var checks []Check
	for _, c := range sized(size, []decodeCase{
		{heads(1, 1, 64), decodeAfter(3, span+8, page+8, 8), focus{10, evenSinks}},
		{heads(20, 1, 64), decodeAfter(2, 18, 2), focus{3, extremeSinks}},
	}, []decodeCase{
		{gptOSS, decodeAfter(3, span+126, page+126, 126), focus{128, evenSinks}},
		{heads(2, 1, 128), decodeAfter(3, 3*span-2, span-2), focus{span, nil}},
	}) {
		name := fmt.Sprint("Attention/decode/", c.focus, "/", headsName(c.heads))
		checks = append(checks, newCheck(name, func(r *rig) { checkDecode(r, c.heads, c.schedule, c.focus) }))
	}
	return checks
}

// In focusCutChecks, the decoded rows have windows that start just before, at and after a span's edge.
func focusCutChecks(size Size) []Check {
	type cutCase struct {
		heads kernels.Heads
		spans int
		focus
	}
	var checks []Check
	for _, c := range sized(size, []cutCase{
		{heads(1, 1, 64), 1, focus{1, nil}},
		{heads(1, 1, 64), 1, focus{65, evenSinks}},
	}, []cutCase{
		{heads(3, 1, 64), 1, focus{63, nil}},
		{heads(1, 1, 128), 2, focus{64, nil}},
		{gptOSS, 1, focus{128, evenSinks}},
		{heads(4, 2, 64), 2, focus{0, extremeSinks}},
		{heads(2, 1, 128), 3, focus{kernels.SpanSize + 1, evenSinks}},
	}) {
		name := fmt.Sprint("Attention/bits/any-cut/", c.focus, "/", headsName(c.heads))
		checks = append(checks, newCheck(name, func(r *rig) {
			checkAnyCut(r, ropeCase{heads: c.heads}, c.spans*kernels.SpanSize, c.focus)
		}))
	}
	return checks
}

// focusSharingChecks decode branches whose common pages lie inside, across and before their windows.
func focusSharingChecks(size Size) []Check {
	const page, span = kernels.PageSize, kernels.SpanSize
	var checks []Check
	for _, c := range sized(size, []focusCase{
		{attentionCase{"nested", heads(2, 1, 64), nested, 1.5}, focus{63, evenSinks}},
		{attentionCase{"two-spans", heads(1, 1, 64), group(span, 1, 2, page+2), 1.5}, focus{64, evenSinks}},
	}, []focusCase{
		{attentionCase{"gpt-oss", gptOSS, group(3*page, 1, 5, 63, 64, 65, 127, 128, 129), 1.5}, focus{128, evenSinks}},
		{attentionCase{"three-spans", heads(2, 1, 128), group(span+page, 1, 2*span, 60), 1.5}, focus{65, nil}},
	}) {
		unwindowed := focus{sinks: c.sinks}
		checks = append(checks,
			newCheck(fmt.Sprint("Attention/bits/branches/", c), func(r *rig) { checkBranches(r, c.attentionCase, c.focus) }),
			newCheck(fmt.Sprint("Attention/bits/shared-pages/", c), func(r *rig) {
				checkSharedPages(r, c.attentionCase, unwindowed, c.focus)
			}),
		)
	}
	return checks
}
