//go:build !sanitize

package cpu

import "lockstep/kernels"

// These do something only under the build tag sanitize: see check-sanitizers.sh.

func instrument(b *backend) kernels.Backend { return b }

func unpoison([]byte) {}
