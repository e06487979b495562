// Every kernel, written once. The file of an instruction set includes this after it has defined:
//
//   LANES                  floats in a register
//   MATMUL_ROWS            rows in the register tile of a matmul with frozen weights
//   PACKED_ROWS            the same, where it decodes packed weights in registers
//   PACKED_STRIPS          such tiles that take less time than decoding to memory
//   PRODUCT_VECTORS        registers across the tile of an fp32 product
//   splat(x)               x in every lane
//   fused(a, b, c)         a * b + c
//   fused_into(a, b, c)    the same, for a sum that should stay in its register
//   fused_from(a, b, c)    splat(*a) * b + c, in one instruction if there is one
//   larger(a, b)           a > b ? a : b, so b if either is NaN
//   square_root(x)
//   load_few, store_few    the first 0 to LANES - 1 lanes; the others load as zero
//   zip_low, zip_high      the lower or upper halves of two vectors, lane by lane in turn
//   load_bytes(src)        LANES bytes, a word each
//   load_levels(src)       a struct levels, which has 16 floats ready for look_up
//   look_up(dst, src, shift, levels)
//                          reads LANES words, and sets dst[i] to the levels that 4 bits of their byte i name,
//                          from bit shift on.
//
// None of the sizes has any effect on a result.
#pragma once

#include "attention.h"
#include "attention_backward.h"
#include "experts.h"
#include "gather.h"
#include "linear.h"
#include "linear_backward.h"
#include "logprobs.h"
#include "matrix.h"
#include "norm.h"
#include "optimizer.h"
#include "packed.h"
#include "rope.h"
#include "route.h"
#include "sample.h"
#include "spin.h"
#include "swiglu.h"

static const struct kernels all_kernels = {
    .pack = pack,
    .pack_codes = pack_codes,
    .embed = embed,
    .norm = norm,
    .norm_backward = norm_backward,
    .linear = linear,
    .linear_backward = linear_backward,
    .route = route,
    .route_backward = route_backward,
    .expert_linear = expert_linear,
    .expert_linear_backward = expert_linear_backward,
    .combine = combine,
    .combine_backward = combine_backward,
    .rope_store = rope_store,
    .rope_backward = rope_backward,
    .attention = attention,
    .attention_backward = attention_backward,
    .swiglu = swiglu,
    .swiglu_backward = swiglu_backward,
    .gather = gather,
    .scatter = scatter,
    .gather_backward = gather_backward,
    .logprobs = logprobs,
    .logprobs_backward = logprobs_backward,
    .multi_logprobs = multi_logprobs,
    .multi_logprobs_backward = multi_logprobs_backward,
    .sample = sample,
    .copy = copy,
    .sum_squares = sum_squares,
    .adamw = adamw,
    .spin = spin,
    .spin_flops = SPIN_TASKS * SPIN_CHAINS * LANES * 2,
};
