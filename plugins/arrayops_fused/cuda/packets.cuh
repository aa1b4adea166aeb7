// Scalar primitives, and `Packet`, which holds the few elements of an array that a thread works on.
// `Float` is the working type, and `Int` is the unsigned integer of the same width.

#define DEVICE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

using i64 = long long;
using u64 = unsigned long long;

DEVICE float bitcast(unsigned x) { return __uint_as_float(x); }
DEVICE double bitcast(u64 x) { return __longlong_as_double(x); }
DEVICE unsigned bitcast(float x) { return __float_as_uint(x); }
DEVICE u64 bitcast(double x) { return __double_as_longlong(x); }
DEVICE Float as_float(Int x) { return int(x); }
// An exact division takes about ten instructions. A 16-bit result does not need its last bit.
DEVICE Float divide_bounded(Float x, Float y) { return IS_HALF ? x * rough_reciprocal(y) : x / y; }
DEVICE Float infinity() { return __uint_as_float(0x7F800000); }
DEVICE Float not_a_number() { return __uint_as_float(0x7FC00000); }
DEVICE i64 smaller(i64 x, i64 y) { return x < y ? x : y; }

// Storage formats. `Stored` is one element in memory, and `Word` is the register it is packed into.

struct Working {
  using Stored = Int;
  using Word = Int;
  static DEVICE Float widen(Stored bits) { return bitcast(bits); }
  static DEVICE Stored narrow(Float x) { return bitcast(x); }
};

struct Float32 {
  using Stored = unsigned;
  using Word = unsigned;
  static DEVICE Float widen(Stored bits) { return bitcast(bits); }
  static DEVICE Stored narrow(float x) { return bitcast(x); }
};

struct Float16 {
  using Stored = unsigned short;
  using Word = unsigned;
  static DEVICE Float widen(Stored bits) { return from_float16(bits); }
  static DEVICE Stored narrow(float x) { return to_float16(x); }
};

struct BFloat16 {
  using Stored = unsigned short;
  using Word = unsigned;
  static DEVICE Float widen(Stored bits) { return bitcast(unsigned(bits) << 16); }
  static DEVICE Stored narrow(float x) { return to_bfloat16(x); }
};

struct Bool {
  using Stored = unsigned char;
  using Word = unsigned;
  static DEVICE bool widen(Stored bits) { return bits != 0; }
  static DEVICE Stored narrow(Float x) { return x != 0; }
};

struct Int32 {
  using Stored = unsigned;
  using Word = unsigned;
  static DEVICE Int widen(Stored bits) { return int(bits); }
  static DEVICE Stored narrow(Int x) { return x; }
};

struct Int64 {
  using Stored = u64;
  using Word = u64;
  // A label that does not fit in 32 bits must not wrap around, and so name a class.
  static DEVICE Int widen(Stored bits) { return i64(bits) == int(bits) ? int(bits) : 1 << 31; }
  static DEVICE Stored narrow(Int x) { return int(x); }
};

// A strided range of elements: the first one's address, the stride in bytes, and how many exist.
struct Place {
  char* first;
  i64 stride;
  int count;
  bool is_inner;  // whether the row goes on for a whole packet on both sides
};

// N elements in their storage format. They are widened only when used, so that loads can overlap.
template <class Format, int N>
class Packet {
  using Stored = typename Format::Stored;
  using Word = typename Format::Word;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(Stored);
  static constexpr int WORDS = (N + PER_WORD - 1) / PER_WORD;
  static constexpr int BYTES = WORDS * sizeof(Word);

  struct alignas(BYTES < 16 ? BYTES : 16) Words {
    Word at[WORDS];
  } words;

  // Whether one vector load or store can move the packet. Strides and alignment are tested at run
  // time, so a new layout needs no recompilation.
  static DEVICE bool is_whole(Place place) {
    return N > 1 && N >= PER_WORD && place.count == N && place.stride == i64(sizeof(Stored)) &&
           u64(place.first) % alignof(Words) == 0;
  }
  static DEVICE int shift(int i) { return i % PER_WORD * 8 * sizeof(Stored); }
  DEVICE Stored bits(int i) const { return Stored(words.at[i / PER_WORD] >> shift(i)); }

  DEVICE void set_bits(int i, Stored bits) {
    Word& word = words.at[i / PER_WORD];
    word = (i % PER_WORD ? word : 0) | Word(bits) << shift(i);
  }

  // Reads a misaligned packet of 16 bytes as two aligned ones, and shifts it out of them. Most rows
  // are misaligned if their length is odd, and a load for each element would saturate the L1 cache.
  DEVICE void load_shifted(const char* first) {
    const int offset = u64(first) % 16;
    const Words low = *(const Words*)(first - offset), high = *(const Words*)(first - offset + 16);
    Word both[2 * WORDS];
    EACH(i, WORDS) both[i] = low.at[i], both[WORDS + i] = high.at[i];
    EACH(i, WORDS + WORDS / 2) both[i] = offset & 8 ? both[i + WORDS / 2] : both[i];
    if (WORDS == 4) EACH(i, WORDS + 1) both[i] = offset & 4 ? both[i + 1] : both[i];
    EACH(i, WORDS) {
      words.at[i] = PER_WORD > 1 ? (u64(both[i + 1]) << 32 | both[i]) >> offset % 4 * 8 : both[i];
    }
  }

 public:
  DEVICE auto operator[](int i) const { return Format::widen(bits(i)); }

  // Elements must be set in order from the first, because a word's first element clears the word.
  template <class Value>
  DEVICE void set(int i, Value x) { set_bits(i, Format::narrow(x)); }

  DEVICE void load(Place place) {
    if (is_whole(place)) {
      words = *(const Words*)place.first;
    } else if (BYTES == 16 && place.is_inner && place.stride == i64(sizeof(Stored))) {
      load_shifted(place.first);
    } else {
      EACH(i, N) set_bits(i, i < place.count ? *(const Stored*)(place.first + i * place.stride) : 0);
    }
  }

  DEVICE void store(Place place) const {
    if (is_whole(place)) {
      *(Words*)place.first = words;
    } else {
      EACH(i, N) if (i < place.count) *(Stored*)(place.first + i * place.stride) = bits(i);
    }
  }
};
