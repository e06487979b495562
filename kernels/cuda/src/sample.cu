// Sampling, with a block for each row. Nothing is sorted and nothing is atomic: top-k and top-p each find
// a threshold four bits at a time, and the draw narrows a range of tokens sixteenfold at a time.
#include "logits.cuh"

// No anonymous namespace here: it would put a hash of this file's path into the shared arrays' names.

constexpr int kDigitBits = 4;
constexpr int kBins = 1 << kDigitBits;
static_assert(kBins == kVocabularyThreads / kWarp, "each warp sums one bin");

// An integer that orders like the logit. Both zeros get the same one.
INLINE uint32_t order_key(float logit) {
  uint32_t bits = __float_as_uint(logit + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

// A mass for each bin, known to every thread.
struct Bins {
  float masses[kBins];

  // Bin i gets the sum of warp i's shares.
  static INLINE Bins of_warps(float share) {
    __shared__ float sums[kBins];
    float sum = reduce_lanes(share, kWarp, Sum());
    if (lane_index() == 0) {
      sums[warp_index()] = sum;
    }
    __syncthreads();
    Bins bins;
#pragma unroll
    for (int bin = 0; bin < kBins; bin++) {
      bins.masses[bin] = sums[bin];
    }
    __syncthreads();
    return bins;
  }

  INLINE float total() const {
    float sum = 0.0f;
#pragma unroll
    for (int bin = 0; bin < kBins; bin++) {
      sum += masses[bin];
    }
    return sum;
  }

  // Returns the first bin at which the running sum exceeds goal (or only reaches it, if that is enough),
  // and takes the bins before it off goal. It skips empty bins. If rounding leaves the sum short, it
  // returns the last bin with any mass, and 0 if there is none.
  INLINE int choose(float& goal, bool reaching_is_enough) const {
    int chosen = 0;
    float before_chosen = 0.0f;
    float sum = 0.0f;
    bool found = false;
#pragma unroll
    for (int bin = 0; bin < kBins; bin++) {
      if (!found && masses[bin] > 0.0f) {
        chosen = bin;
        before_chosen = sum;
        sum += masses[bin];
        found = sum > goal || (reaching_is_enough && sum == goal);
      }
    }
    goal -= before_chosen;
    return chosen;
  }
};

// A column of bins for each thread, so that the sums have a fixed order and no bank conflicts.
__shared__ float shares[kBins][kVocabularyThreads];

// The mass of the tokens whose keys start with prefix, by their next digit, largest digit first.
template <class Mass>
INLINE Bins histogram(const LogitRow& row, uint32_t prefix, int shift, Mass mass) {
#pragma unroll
  for (int bin = 0; bin < kBins; bin++) {
    shares[bin][threadIdx.x] = 0.0f;
  }
  row.each_vector([&](int, const Vector& logits) {
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      uint32_t digits = order_key(logits[i]) >> shift;
      if (digits >> kDigitBits == prefix) {
        shares[kBins - 1 - digits % kBins][threadIdx.x] += mass(logits[i]);
      }
    }
  });
  __syncthreads();
  float share = 0.0f;
#pragma unroll
  for (int thread = 0; thread < kVocabularyThreads; thread += kWarp) {
    share += shares[warp_index()][thread + lane_index()];
  }
  return Bins::of_warps(share);
}

// The largest key such that the tokens which reach it hold goal_of(the total mass).
template <class Mass, class Goal>
INLINE uint32_t find_threshold(const LogitRow& row, Mass mass, Goal goal_of) {
  constexpr int kFirstShift = 32 - kDigitBits;
  uint32_t prefix = 0;
  float goal = 0.0f;
#pragma unroll 1
  for (int shift = kFirstShift; shift >= 0; shift -= kDigitBits) {
    Bins bins = histogram(row, prefix, shift, mass);
    if (shift == kFirstShift) {
      goal = goal_of(bins.total());
    }
    prefix = prefix << kDigitBits | (kBins - 1 - bins.choose(goal, true));
  }
  return prefix;
}

// The first token at which the running mass exceeds uniform times the total.
template <class Mass>
INLINE int draw_token(const LogitRow& row, Mass mass, float uniform) {
  int first = 0;
  int end = row.size;
  float goal = 0.0f;
  bool whole_row = true;
#pragma unroll 1
  while (end - first > 1) {
    // Ranges are whole vectors until a single one is left, and then single tokens.
    int width = end - first > kVector ? divide_up(end - first, kBins * kVector) * kVector : 1;
    int own_first = first + warp_index() * width;
    int own_end = min(own_first + width, end);
    float share = 0.0f;
    if (width == 1) {
      share = lane_index() == 0 && own_first < end ? mass(row.values[own_first]) : 0.0f;
    } else {
      for (int token = own_first + lane_index() * kVector; token < own_end; token += kWarp * kVector) {
        Vector logits = row.vector(token);
#pragma unroll
        for (int i = 0; i < kVector; i++) {
          share += mass(logits[i]);
        }
      }
    }
    Bins bins = Bins::of_warps(share);
    if (whole_row) {
      goal = uniform * bins.total();
      whole_row = false;
    }
    first += bins.choose(goal, false) * width;
    end = min(first + width, end);
  }
  return first;
}

INLINE int first_largest(const LogitRow& row, float largest) {
  int first = row.size - 1;
  row.each_vector([&](int token, const Vector& logits) {
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      first = logits[i] == largest ? min(first, token + i) : first;
    }
  });
  return reduce_block<kVocabularyThreads>(first, Min());
}

INLINE int choose_token(const LogitRow& row, const RowSoftmax& softmax, const Draw& draw) {
  if (draw.temperature == 0.0f) {
    return first_largest(row, softmax.max);
  }
  uint32_t threshold = 0;
  auto kept_mass = [&](float logit) { return order_key(logit) >= threshold ? softmax.weight(logit) : 0.0f; };
  if (draw.top_k > 0 && draw.top_k < row.size) {
    auto one_each = [](float) { return 1.0f; };
    threshold = find_threshold(row, one_each, [&](float) { return static_cast<float>(draw.top_k); });
  }
  if (draw.top_p < 1.0f) {
    threshold = find_threshold(row, kept_mass, [&](float total) { return draw.top_p * total; });
  }
  return draw_token(row, kept_mass, draw.uniform);
}

KERNEL(kVocabularyThreads) sample(SampleParams p) {
  LogitRow row(p.logits, blockIdx.x);
  Draw draw = p.draws[blockIdx.x];
  RowSoftmax softmax(row, draw.temperature == 0.0f ? 1.0f : draw.temperature);
  int token = choose_token(row, softmax, draw);
  if (threadIdx.x == 0) {
    p.tokens[blockIdx.x] = token;
    p.logp[blockIdx.x] = softmax.logprob(row.values[token]);
  }
}
