package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

func (b *backend) Sample(tokens, logp, logits, draws kernels.Tensor) {
	rows := logits.Rows
	launch(b, "sample", blocks(rows), C.SampleParams{
		tokens: dense("Sample's tokens", tokens, kernels.I32, rows, 1),
		logp:   dense("Sample's logp", logp, kernels.F32, rows, 1),
		logits: raggedF32("Sample's logits", logits, rows, logits.Cols),
		draws:  dense("Sample's draws", draws, kernels.I32, rows, kernels.DrawWidth),
	})
}
