"""Times cuBLAS and fused attention through PyTorch, at the shapes of `lockstep bench kernels`.

This has been rehearsed on a CPU, and has not run on a GPU.
"""

from __future__ import annotations

import gpu_common
from workload import SHAPES, Json


def main() -> None:
    parser = gpu_common.parser(__doc__)
    parser.add_argument("--model", default="qwen3-0.6b,qwen3-4b,qwen3-8b")
    parser.add_argument("--rows", default="1,16,64,256,4096")
    args = parser.parse_args()
    models, rows = ("small", "1,64") if args.small else (args.model, args.rows)
    if not set(models.split(",")) <= set(SHAPES):
        parser.error(f"choose models from {', '.join(SHAPES)}")
    report = gpu_common.start(args, ["torch"])

    from torch_kernels import Kernels

    kernels = Kernels(args.device, args.small)
    timings: list[Json] = []
    report.update(copy_gb_per_s=kernels.copy_rate(), timings=timings)
    for model in models.split(","):
        for timing in kernels.timings(SHAPES[model], [int(count) for count in rows.split(",")]):
            timings.append({"model": model, **timing})
            gpu_common.save(args, report)
    gpu_common.finish(args, report)


if __name__ == "__main__":
    main()
