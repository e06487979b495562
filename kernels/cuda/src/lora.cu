// The adapter's thin matmuls: the projections u and du, and the gradients of A and B.
//
// A projection sums each chunk of kProjectChunk inputs from zero, and adds the chunks in order. With few
// rows each chunk has its own block and lora_fold adds them; otherwise one block does both.
#include "matmul.cuh"
#include "site.cuh"
#include "slots.cuh"

namespace {

using Shape = Small;
constexpr int kChunkSteps = kProjectChunk / Shape::kDepth;
static_assert(kProjectChunk % Shape::kDepth == 0);

// Returns x·matrixᵀ.
template <class Tensor>
INLINE Accumulator<Shape> sum_chunks(const Tensor& x, const BF16Tensor& matrix) {
  Accumulator<Shape> total;
  Accumulator<Shape> chunk;
  Matmul<Shape, kAlongRows, kAlongRows, Tensor>(x, matrix).add_to(chunk, [&](int steps) {
    if (steps % kChunkSteps != 0 && steps * Shape::kDepth < x.cols) {
      return;
    }
    total.each_tile([&](int i, int j) {
#pragma unroll
      for (int value = 0; value < 4; value++) {
        total.sums[i][j][value] += chunk.sums[i][j][value];
      }
    });
    chunk = {};
  });
  return total;
}

INLINE float* partial(const ProjectParams& p, int chunk, int row, int col) {
  return p.partials + ((int64_t{chunk} * p.u.rows + row) * p.u.cols + col);
}

// Projects the rows of one run onto the block's ranks from first_rank on.
INLINE void project_run(const ProjectParams& p, const Run& run, int part, int first_rank) {
  BF16Tensor matrix = p.backward ? matrix_b(p.site, run.block, part) : matrix_a(p.site, run.block);
  int first = blockIdx.y * kProjectChunk;
  int end = p.partials != nullptr ? min(first + kProjectChunk, matrix.cols) : matrix.cols;
  BF16Tensor x = from(p.x, 0, p.backward ? part_start(p.site, part) : 0);
  x = from(until(x, run.end_row, end), run.first_row, first);
  matrix = from(until(matrix, matrix.rows, end), first_rank, first);

  sum_chunks(x, matrix).each_pair([&](int row, int rank, float low, float high) {
    if (row >= x.rows || rank >= matrix.rows) {
      return;
    }
    int col = part * p.site.rank + first_rank + rank;
    if (p.partials != nullptr) {
      *reinterpret_cast<float2*>(partial(p, blockIdx.y, run.first_row + row, col)) = {low, high};
    } else {
      store_pair(at(p.u, run.first_row + row, col), low * run.block.scale, high * run.block.scale);
    }
  });
}

// Sets u to scale·x·matrixᵀ, as far as one tile reaches.
INLINE void project_slots(const Slots& u, const Slots& x, const BF16Tensor& matrix, float scale) {
  sum_chunks(x, matrix).each_pair([&](int row, int rank, float low, float high) {
    if (row < x.rows && rank < matrix.rows) {
      store_pair(at(u, row, rank), low * scale, high * scale);
    }
  });
}

// Adds the block's tile of thinᵀ·wide to grad, which is dense.
template <class Tensor>
INLINE void add_gradient(float* grad, Tensor thin, Tensor wide) {
  int first_rank = blockIdx.y * Shape::kRows;
  int first_col = blockIdx.x * Shape::kCols;
  int width = wide.cols;
  thin = from(thin, 0, first_rank);
  wide = from(wide, 0, first_col);

  Accumulator<Shape> out;
  Matmul<Shape, kDownColumns, kDownColumns, Tensor, Tensor>(thin, wide).add_to(out);
  out.each_pair([&](int rank, int col, float low, float high) {
    if (rank < thin.cols && col < wide.cols) {
      float2* pair = reinterpret_cast<float2*>(grad + (first_rank + rank) * width + first_col + col);
      float2 old = *pair;
      *pair = {old.x + low, old.y + high};
    }
  });
}

}  // namespace

// The grid is (row tiles · parts · rank tiles) × (chunks, or 1). Blocks with the same rows run together,
// so that x comes from device memory once and then from L2.
KERNEL(kThreads, 3) lora_project(ProjectParams p) {
  int rank_tiles = divide_up(p.site.rank, Shape::kCols);
  int parts = p.u.cols / p.site.rank;
  int first_rank = blockIdx.x % rank_tiles * Shape::kCols;
  int part = blockIdx.x / rank_tiles % parts;
  int row = blockIdx.x / rank_tiles / parts * Shape::kRows;
  int end_row = min(row + Shape::kRows, p.u.rows);
  while (row < end_row) {
    Run run = find_run(p.site, row, end_row, part);
    if (first_rank < run.block.rank) {
      project_run(p, run, part, first_rank);
    }
    row = run.end_row;
  }
}

// A thread for each element of u.
KERNEL(kThreads) lora_fold(ProjectParams p) {
  int index = thread_index();
  int row = index / p.u.cols;
  int col = index % p.u.cols;
  if (row >= p.u.rows) {
    return;
  }
  LoraBlock block = find_block(p.site, p.site.rows[row].adapter, col / p.site.rank);
  if (col % p.site.rank >= block.rank) {
    return;
  }
  float total = 0.0f;
  for (int chunk = 0; chunk < p.chunks; chunk++) {
    total += *partial(p, chunk, row, col);
  }
  *at(p.u, row, col) = to_bf16(total * block.scale);
}

// Adds duᵀ·x to A's gradient and uᵀ·dy to B's. A block walks all rows, so each element has one writer.
// The grid is column tiles × rank tiles × (2 · parts).
KERNEL(kThreads, 3) lora_gradients(GradientParams p) {
  int part = blockIdx.z / 2;
  bool of_b = blockIdx.z % 2 == 1;
  int first_rank = blockIdx.y * Shape::kRows;
  int first_col = blockIdx.x * Shape::kCols;
  int width = of_b ? part_width(p.site, part) : p.site.inputs;
  if (first_col >= width) {
    return;
  }
  LoraBlock block = find_block(p.site, 0, part);
  if (first_rank >= block.rank) {
    return;
  }
  BF16Tensor thin = of_b ? from(p.u, 0, part * p.site.rank) : from(p.du, 0, part * p.site.rank);
  BF16Tensor wide = of_b ? from(p.dy, 0, part_start(p.site, part)) : from(p.x, 0, 0);
  add_gradient(p.grad + (of_b ? offset_of_b(p.site, block) : block.offset),
               until(thin, thin.rows, block.rank), until(wide, wide.rows, width));
}

// lora_project for the slots of each expert. The grid is tiles of slots × rank tiles × pieces of a tile.
// Even one row has several slots, so a block always takes all chunks.
KERNEL(kThreads, 3) expert_lora_project(ExpertProjectParams p) {
  SlotGroup group = p.grouping.tiles[blockIdx.x];
  int first_rank = blockIdx.y * Shape::kCols;
  int row = blockIdx.z * Shape::kRows;
  int end_row = min(row + Shape::kRows, group.count);
  Slots u = slots_of(p.u, p.grouping, group);
  Slots x = slots_of(p.x, p.grouping, group);
  while (row < end_row) {
    Run run = find_run(p.site, until(x, end_row, x.cols), row, group.expert);
    if (first_rank < run.block.rank) {
      BF16Tensor matrix = p.backward ? matrix_b(p.site, run.block, 0) : matrix_a(p.site, run.block);
      project_slots(from(u, row, first_rank), from(until(x, run.end_row, x.cols), row, 0),
                    from(matrix, first_rank, 0), run.block.scale);
    }
    row = run.end_row;
  }
}

// lora_gradients over the slots of each expert. The grid is column tiles × rank tiles × (2 · experts).
KERNEL(kThreads, 3) expert_lora_gradients(ExpertGradientParams p) {
  SlotGroup group = p.grouping.experts[blockIdx.z / 2];
  bool of_b = blockIdx.z % 2 == 1;
  Slots thin = of_b ? slots_of(p.u, p.grouping, group) : slots_of(p.du, p.grouping, group);
  Slots wide = of_b ? slots_of(p.dy, p.grouping, group) : slots_of(p.x, p.grouping, group);
  if (group.count == 0 || blockIdx.x * Shape::kCols >= wide.cols) {
    return;
  }
  LoraBlock block = find_block(p.site, 0, 0);
  if (blockIdx.y * Shape::kRows >= block.rank) {
    return;
  }
  float* grad = p.grad + expert_offset(p.site, block, group.expert);
  add_gradient(grad + (of_b ? offset_of_b(p.site, block) : block.offset), until(thin, thin.rows, block.rank),
               wide);
}
