package cpu

// #include "calls.h"
import "C"

import "lockstep/kernels"

func (b *backend) Gather(dst, src, rows kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.gather, C.struct_gather_call{
			dst:  floats("Gather's dst", dst, dst.Rows, src.Cols),
			src:  floats("Gather's src", src, src.Rows, src.Cols),
			rows: rowNumbers("Gather's rows", rows, dst.Rows, 0, src.Rows),
		})
	})
}

func (b *backend) Scatter(dst, src, rows kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.scatter, C.struct_gather_call{
			dst:  floats("Scatter's dst", dst, dst.Rows, src.Cols),
			src:  floats("Scatter's src", src, src.Rows, src.Cols),
			rows: rowNumbers("Scatter's rows", rows, src.Rows, kernels.None, dst.Rows),
		})
	})
}

func (b *backend) GatherBackward(dsrc, ddst, rows, weights kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.gather_backward, C.struct_gather_backward_call{
			dsrc:    floats("GatherBackward's dsrc", dsrc, dsrc.Rows, dsrc.Cols),
			ddst:    floats("GatherBackward's ddst", ddst, ddst.Rows, dsrc.Cols),
			rows:    rowNumbers("GatherBackward's rows", rows, ddst.Rows, 0, dsrc.Rows),
			weights: floats("GatherBackward's weights", weights, ddst.Rows, 1),
		})
	})
}

func (b *backend) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.logprobs, C.struct_logprobs_call{
			logp:   floats("Logprobs's logp", logp, logits.Rows, 1),
			lse:    floats("Logprobs's lse", lse, logits.Rows, 1),
			logits: floats("Logprobs's logits", logits, logits.Rows, logits.Cols),
			picks:  picksOf("Logprobs's picks", picks, logits.Rows, logits.Cols),
		})
	})
}

func (b *backend) LogprobsBackward(dlogits, logits, lse, picks kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.logprobs_backward, C.struct_logprobs_backward_call{
			dlogits: floats("LogprobsBackward's dlogits", dlogits, logits.Rows, logits.Cols),
			logits:  floats("LogprobsBackward's logits", logits, logits.Rows, logits.Cols),
			lse:     floats("LogprobsBackward's lse", lse, logits.Rows, 1),
			picks:   picksOf("LogprobsBackward's picks", picks, logits.Rows, logits.Cols),
		})
	})
}

func (b *backend) MultiLogprobs(logp, logits, picks, ends kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.multi_logprobs, C.struct_multi_logprobs_call{
			logp:   floats("MultiLogprobs's logp", logp, picks.Rows, 1),
			logits: floats("MultiLogprobs's logits", logits, logits.Rows, logits.Cols),
			picks:  picksOf("MultiLogprobs's picks", picks, picks.Rows, logits.Cols),
			ends:   endsOf("MultiLogprobs's ends", ends, logits.Rows, picks.Rows),
		})
	})
}

func (b *backend) MultiLogprobsBackward(dlogits, logits, picks, ends, weights kernels.Tensor) {
	b.do(func() {
		run(b, b.kernels.multi_logprobs_backward, C.struct_multi_logprobs_backward_call{
			dlogits: floats("MultiLogprobsBackward's dlogits", dlogits, logits.Rows, kernels.RoundUp(logits.Cols, kernels.Align)),
			logits:  floats("MultiLogprobsBackward's logits", logits, logits.Rows, logits.Cols),
			picks:   picksOf("MultiLogprobsBackward's picks", picks, picks.Rows, logits.Cols),
			ends:    endsOf("MultiLogprobsBackward's ends", ends, logits.Rows, picks.Rows),
			weights: floats("MultiLogprobsBackward's weights", weights, picks.Rows, 1),
		})
	})
}

func (b *backend) Sample(tokens, logp, logits, draws kernels.Tensor) {
	b.do(func() {
		require(logits.Cols > 0, "Sample from an empty vocabulary")
		run(b, b.kernels.sample, C.struct_sample_call{
			tokens: integers("Sample's tokens", tokens, logits.Rows, 1),
			logp:   floats("Sample's logp", logp, logits.Rows, 1),
			logits: floats("Sample's logits", logits, logits.Rows, logits.Cols),
			draws:  integers("Sample's draws", draws, logits.Rows, kernels.DrawWidth),
		})
	})
}

// rowNumbers checks a vector of count numbers from lowest up to, but not including, limit.
func rowNumbers(name string, t kernels.Tensor, count, lowest, limit int) C.struct_tensor {
	checked := integers(name, t, count, 1)
	for _, row := range elements[int32](t.Addr, count) {
		if int(row) < lowest || int(row) >= limit {
			panic("cpu: " + name + " name a row that does not exist")
		}
	}
	return checked
}

func picksOf(name string, t kernels.Tensor, count, vocabulary int) C.struct_tensor {
	checked := integers(name, t, count, kernels.PickWidth)
	for _, pick := range elements[kernels.Pick](t.Addr, count) {
		if pick.Token < 0 || int(pick.Token) >= vocabulary {
			panic("cpu: " + name + " name a token outside the vocabulary")
		}
	}
	return checked
}

// endsOf checks that each of so many rows gets at least one of the picks.
func endsOf(name string, t kernels.Tensor, rows, picks int) C.struct_tensor {
	checked := integers(name, t, rows, 1)
	first := int32(0)
	for _, end := range elements[int32](t.Addr, rows) {
		if end <= first || int(end) > picks {
			panic("cpu: " + name + " give a row no pick, or one that does not exist")
		}
		first = end
	}
	return checked
}
