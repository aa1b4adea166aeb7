// The loops around a scheduled formula. They are the same for every op.
//
// A team of threads, its members, works on one item: a row, or a group of rows. Each thread
// computes WIDTH values at a time, which lie either ALONG a row or across neighbouring rows. The
// second layout also serves elementwise ops, whose rows have one entry, and pairs of points. If
// WALKS is set, members take different rows for several rounds, and `fold` sums an output over
// them.
//
// The order of a sum depends only on the row's length, so every team size gives the same bits. A
// row is cut into segments, and a segment into chunks, which go round-robin to partial sums called
// `shares`. A share adds its entries in runs of RUN, and adds the runs with compensation. The
// shares, and then the segments, are added as a binary tree.

constexpr int ROWS = ALONG ? 1 : WIDTH;  // the number of rows that a thread works on at once
[[maybe_unused]] constexpr int SLOTS = RESIDENT_RUNS ? RESIDENT_RUNS * RUN / WIDTH : 1;
constexpr bool MAY_SPLIT = HAS_RUNS && !RESIDENT_RUNS && !WALKS;
// Whether a thread may have several shares.
constexpr bool TAKES_TURNS = MAY_SPLIT && (!ALONG || MOST_THREADS < MOST_SHARES);
constexpr bool STREAMS = ALONG && !RESIDENT_RUNS;  // each pass reads the row again
constexpr int WARP = 32;

// The kernel's argument, as _launch.py packs it. Arrays list the operands and then the outputs.
// Strides are in bytes.
struct Call {
  char* addresses[ARRAYS];
  Float* partials;  // each segment's totals, kept from one launch to the next
  i64 stage;        // with several segments, the one pass that this launch makes
  i64 items, row, segments, segment_size, shares, lanes, rounds;
  // The lowest `low_bits` of a thread's index belong to its item. The next `member_bits` say which
  // member of the team it is.
  i64 low_bits, member_bits;
  i64 loop_count;
  i64 row_strides[ARRAYS], lane_strides[ARRAYS];
  struct {
    i64 size, strides[ARRAYS];
  } loops[MOST_LOOPS];  // the loops over the items, innermost first
  Float numbers[NUMBERS];
};

__shared__ Float exchanged[MOST_THREADS];

// Returns the `x` of the thread whose index is `threadIdx.x ^ distance`.
DEVICE Float exchange(Float x, int distance) {
  if (distance < WARP) return __shfl_xor_sync(0xFFFFFFFF, x, distance);
  exchanged[threadIdx.x] = x;
  __syncthreads();  // all have written
  x = exchanged[threadIdx.x ^ distance];
  __syncthreads();  // all have read
  return x;
}

// Threads beyond the last item go through the same loops and barriers, with a count of 0.
class Team {
  const Call& call;
  char* bases[ARRAYS];
  i64 item, lane, row_end;
  int member, round = 0;

  DEVICE bool exists() const { return item < call.items; }
  DEVICE int turns() const { return TAKES_TURNS ? int(call.shares) >> int(call.member_bits) : 1; }
  DEVICE int first_share() const { return WALKS ? 0 : member * turns(); }

  DEVICE int count_of(i64 left) const {
    return exists() && left > 0 ? int(smaller(left, WIDTH)) : 0;
  }

  template <class Combine>
  DEVICE Float across_members(Float x, Combine combine) const {
    const int end = 1 << int(call.low_bits + call.member_bits);
    for (int distance = 1 << int(call.low_bits); distance < end; distance *= 2) {
      x = combine(x, exchange(x, distance));
    }
    return x;
  }

  template <class Visit, class EndRun>
  DEVICE void for_share(int share, Visit visit, EndRun end_run) const {
    if constexpr (RESIDENT_RUNS > 0) {
      EACH(slot, SLOTS) {
        visit((slot * int(call.shares) + share) * WIDTH, slot);
        if ((slot + 1) * WIDTH % RUN == 0) end_run();
      }
    } else if constexpr (!HAS_RUNS && !ALONG) {
      _Pragma("unroll 1") for (int entry = 0; entry < int(call.row); ++entry) visit(entry, 0);
    } else {
      const i64 start = blockIdx.y * call.segment_size;
      const i64 end = smaller(start + call.segment_size, call.row);
      int in_run = 0;
      _Pragma("unroll 1")
      for (i64 chunk = start + share * CHUNK; chunk < end; chunk += call.shares * CHUNK) {
        const int visits = ALONG ? 1 : int(smaller(end - chunk, CHUNK));
        _Pragma("unroll 1") for (int i = 0; i < visits; ++i) visit(chunk + i, 0);
        if ((in_run += CHUNK) == RUN) in_run = 0, end_run();
      }
      end_run();
    }
  }

  DEVICE Float& partial(int pass, int total, int segment) const {
    const i64 first = (pass * call.items + item) * MOST_TOTALS * ROWS;
    return call.partials[(first + total) * call.segments + segment];
  }

 public:
  DEVICE Team(const Call& call) : call(call), row_end(call.row) {
    const int low_bits = call.low_bits, member_bits = call.member_bits, thread = threadIdx.x;
    member = thread >> low_bits & ((1 << member_bits) - 1);
    item = i64(blockIdx.x) * (blockDim.x >> member_bits) +
           (thread >> (low_bits + member_bits) << low_bits | (thread & ((1 << low_bits) - 1)));

    EACH(array, ARRAYS) bases[array] = call.addresses[array];
    u64 rest = item;
    _Pragma("unroll 1") for (int level = 0; level < int(call.loop_count); ++level) {
      const u64 outer = level + 1 < int(call.loop_count) ? rest / call.loops[level].size : 0;
      const i64 index = rest - outer * call.loops[level].size;
      EACH(array, ARRAYS) bases[array] += index * call.loops[level].strides[array];
      if (level == 0) lane = (WALKS ? (index * call.rounds << member_bits) + member : index) * WIDTH;
      rest = outer;
    }
  }

  // How many of the WIDTH values at this entry exist.
  DEVICE int count(i64 entry) const { return count_of(ALONG ? row_end - entry : call.lanes - lane); }

  DEVICE Place at(int array, i64 entry) const {
    const i64 stride = ALONG ? call.row_strides[array] : call.lane_strides[array];
    char* row = bases[array] + (ALONG ? 0 : lane * stride);
    const bool is_inner = STREAMS && exists() && entry >= WIDTH && entry + 2 * WIDTH <= call.row;
    return {row + entry * call.row_strides[array], stride, count(entry), is_inner};
  }

  // Locates this row's element in an array with one element per row. Only one thread writes it.
  DEVICE Place per_row(int array, bool to_write = false) const {
    Place place = at(array, 0);
    if (ALONG) place.count = exists();
    if (to_write && !WALKS && (member != 0 || blockIdx.y != 0)) place.count = 0;
    return place;
  }

  template <class Visit>
  DEVICE void for_each_entry(Visit visit) const {
    for (int turn = 0; turn < turns(); ++turn) for_share(first_share() + turn, visit, [] {});
  }

  // The last pass has no sum whose order matters. So a long row's first chunk is cut short, which
  // aligns the later ones in the given output.
  template <class Visit>
  DEVICE void for_each_output(int array, Visit visit) {
    if constexpr (STREAMS) {
      const i64 stride = call.row_strides[array], gap = -u64(bases[array]) % 16;
      const i64 back = stride > 0 && stride <= 8 && gap ? WIDTH - int(gap) / int(stride) % WIDTH : 0;
      const i64 start = blockIdx.y * call.segment_size;
      const i64 end = blockIdx.y + 1 < call.segments ? start + call.segment_size - back : call.row;
      const i64 step = (TAKES_TURNS ? 1 << int(call.member_bits) : call.shares) * CHUNK;
      _Pragma("unroll 1")
      for (i64 chunk = start + member * CHUNK - back; chunk < end; chunk += step) {
        row_end = smaller(chunk + CHUNK, call.row);
        visit(chunk < 0 ? 0 : chunk, 0);
      }
    } else {
      for_each_entry(visit);
    }
  }

  // Makes one pass over the row, in which `visit` adds to `totals`. Bit n of MAXIMA is set if the
  // nth reduction is a maximum. Returns false if the totals are partial until a later launch.
  // A thread that does not need the pass visits nothing, but still meets the others at barriers.
  template <unsigned MAXIMA, int N, class Visit>
  DEVICE bool reduce(int pass, bool is_needed, Float (&totals)[N], Visit visit) const {
    const auto is_max = [](int i) { return MAXIMA >> (i / ROWS) & 1; };
    const auto identity = [&](int i) { return is_max(i) ? -infinity() : Float(0); };
    const auto combine = [&](int i, Float x, Float y) { return is_max(i) ? fmax(x, y) : x + y; };
    const bool is_split = MAY_SPLIT && call.segments > 1;

    Float tree[TAKES_TURNS ? TREE_LEVELS : 1][N];
    for (int turn = 0; turn < turns(); ++turn) {
      const int share = first_share() + turn;
      Float high[N], low[N];
      EACH(i, N) totals[i] = high[i] = identity(i), low[i] = 0;
      if (is_split && call.stage > pass) {
        if (exists() && share < call.segments) EACH(i, N) totals[i] = partial(pass, i, share);
      } else if constexpr (HAS_RUNS) {
        if (is_needed) for_share(share, visit, [&] {
          EACH(i, N) {  // Knuth's two-sum gives the rounding error exactly
            const Float sum = combine(i, high[i], totals[i]), added = sum - high[i];
            if (!is_max(i)) low[i] += (high[i] - (sum - added)) + (totals[i] - added);
            high[i] = sum, totals[i] = identity(i);
          }
        });
        // The error is NaN if the sum is infinite.
        EACH(i, N) totals[i] = !is_max(i) && low[i] == low[i] ? high[i] + low[i] : high[i];
      } else if (is_needed) {
        for_share(share, visit, [] {});
      }
      if constexpr (TAKES_TURNS) {
        int level = 0;
        for (; turn >> level & 1; ++level) EACH(i, N) totals[i] = combine(i, tree[level][i], totals[i]);
        EACH(i, N) tree[level][i] = totals[i];
      }
    }
    if constexpr (!WALKS && (ALONG || HAS_RUNS)) {
      EACH(i, N) {
        totals[i] = across_members(totals[i], [&](Float x, Float y) { return combine(i, x, y); });
      }
    }
    if (!is_split || call.stage > pass) return true;
    if (exists() && member == 0) EACH(i, N) partial(pass, i, blockIdx.y) = totals[i];
    return false;
  }

  // Adds the values of all the team's rows to an output, which is in the working type.
  DEVICE void fold(int array, i64 entry, const Packet<Working, WIDTH>& terms) const {
    Float sum = 0;
    EACH(i, WIDTH) sum += i < count(entry) ? terms[i] : 0;
    sum = across_members(sum, [](Float x, Float y) { return x + y; });
    Float* output = (Float*)(bases[array] + entry * call.row_strides[array]);
    if (exists() && member == 0) *output = round == 0 ? sum : *output + sum;
  }

  // Moves on to the team's next rows if WALKS is set. Returns false when there are none.
  DEVICE bool advance() {
    lane += WIDTH << int(call.member_bits);
    return WALKS && ++round < int(call.rounds);
  }
};
