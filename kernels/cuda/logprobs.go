package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

func (b *backend) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	rows := logits.Rows
	launch(b, "logprobs", blocks(rows), C.LogprobsParams{
		logp:   dense("Logprobs' logp", logp, kernels.F32, rows, 1),
		lse:    dense("Logprobs' lse", lse, kernels.F32, rows, 1),
		logits: raggedF32("Logprobs' logits", logits, rows, logits.Cols),
		picks:  dense("Logprobs' picks", picks, kernels.I32, rows, kernels.PickWidth),
	})
}

func (b *backend) LogprobsBackward(dlogits, logits, lse, picks kernels.Tensor) {
	rows := logits.Rows
	launch(b, "logprobs_backward", rowGrid(rows, logits.Cols, C.kVector*C.kVectorsPerThread), C.LogprobsBackwardParams{
		dlogits: raggedBF16("LogprobsBackward's dlogits", dlogits, rows, logits.Cols),
		logits:  raggedF32("LogprobsBackward's logits", logits, rows, logits.Cols),
		lse:     dense("LogprobsBackward's lse", lse, kernels.F32, rows, 1),
		picks:   dense("LogprobsBackward's picks", picks, kernels.I32, rows, kernels.PickWidth),
	})
}

func (b *backend) MultiLogprobs(logp, logits, picks, ends kernels.Tensor) {
	rows := logits.Rows
	launch(b, "multi_logprobs", blocks(rows), C.MultiLogprobsParams{
		logp:   dense("MultiLogprobs' logp", logp, kernels.F32, picks.Rows, 1),
		logits: raggedF32("MultiLogprobs' logits", logits, rows, logits.Cols),
		picks:  dense("MultiLogprobs' picks", picks, kernels.I32, picks.Rows, kernels.PickWidth),
		ends:   dense("MultiLogprobs' ends", ends, kernels.I32, rows, 1),
	})
}

func (b *backend) MultiLogprobsBackward(dlogits, logits, picks, ends, weights kernels.Tensor) {
	rows := logits.Rows
	launch(b, "multi_logprobs_backward", blocks(rows), C.MultiLogprobsBackwardParams{
		dlogits: activation("MultiLogprobsBackward's dlogits", dlogits, rows, kernels.RoundUp(logits.Cols, kernels.Align)),
		logits:  raggedF32("MultiLogprobsBackward's logits", logits, rows, logits.Cols),
		picks:   dense("MultiLogprobsBackward's picks", picks, kernels.I32, picks.Rows, kernels.PickWidth),
		ends:    dense("MultiLogprobsBackward's ends", ends, kernels.I32, rows, 1),
		weights: dense("MultiLogprobsBackward's weights", weights, kernels.F32, picks.Rows, 1),
	})
}
