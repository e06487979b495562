package cuda

import "lockstep/kernels"

func (b *backend) UploadPacked(w kernels.Matrix, firstRow int, codes, scales []byte) {
	panic("cuda: TODO")
}
