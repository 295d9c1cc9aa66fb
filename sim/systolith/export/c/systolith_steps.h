/* The arithmetic that the host steps of systolith_model.c share. It is not for other code. */

#ifndef SYSTOLITH_STEPS_H
#define SYSTOLITH_STEPS_H

/* Every product is rounded before it is added to, as in the golden model. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif
#ifdef __FAST_MATH__
#error "-ffast-math changes the model's results: compile systolith_model.c without it"
#endif

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Integers. */

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t within(int64_t x, int64_t low, int64_t high) {
    return least(most(x, low), high);
}

static inline int64_t sign_of(int64_t x) { return (x > 0) - (x < 0); }

static inline int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }

/* A count outside 0..63 shifts every bit out. */
static inline int64_t shifted_left(int64_t x, int64_t count) {
    return count < 0 || count > 63 ? 0 : (int64_t)((uint64_t)x << count);
}

static inline int64_t shifted_right(int64_t x, int64_t count) {
    return x >> (count < 0 || count > 63 ? 63 : count);
}

static inline int64_t bit_length(uint64_t x) {
    int64_t bits = 0;
    for (; x; x >>= 1) bits++;
    return bits;
}

/* These two also take the lowest integer and -1, on which C's own division traps. */
static inline int64_t quotient_of(int64_t a, int64_t b) {
    return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static inline int64_t remainder_of(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

/* Whether the quotient was rounded up, on its way towards zero. */
static inline int rounded_up(int64_t a, int64_t b) {
    return remainder_of(a, b) != 0 && (a < 0) != (b < 0);
}

static inline int64_t divide_away(int64_t x, int64_t divisor) {
    return sign_of(x) * ((magnitude(x) + divisor / 2) / divisor);
}

static inline int64_t power_of(int64_t base, int64_t exponent) {
    uint64_t result = 1, square = (uint64_t)base;
    for (; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (int64_t)result;
}

/* x * multiplier / 2^shift with ties up. Double rounding first rounds at bit 31. */
static inline int64_t scaled(int64_t x, int64_t multiplier, int64_t shift, int double_round) {
    int64_t nudge = double_round && shift > 31 ? sign_of(x) * (1L << 30) : 0;
    return (x * multiplier + nudge + shifted_left(1, shift - 1)) >> shift;
}

/* TFLite's fixed point. Qn has n integer bits of 32, so Q0 holds -1..1. */

#define FIXED(value, integer_bits) \
    ((int64_t)((value) * (2147483648.0 / (1 << (integer_bits))) + ((value) < 0 ? -0.5 : 0.5)))
#define LOG_OF_2 0.6931471805599453
#define ROOT_OF_HALF 0.7071067811865476
#define FOURTH_ROOT_OF_2 1.189207115002721

static inline int64_t fixed_product(int64_t a, int64_t b) {
    return least((a * b + (1L << 30)) >> 31, INT32_MAX);
}

/* With ties away from zero. */
static inline int64_t fixed_right(int64_t x, int64_t count) {
    return sign_of(x) * shifted_right(magnitude(x) + shifted_left(1, count - 1), count);
}

static inline int64_t fixed_left(int64_t x, int64_t count) {
    return within(shifted_left(x, count), INT32_MIN, INT32_MAX);
}

static inline int64_t fixed_rescale(int64_t x, int64_t multiplier, int64_t exponent) {
    int64_t product = fixed_product(shifted_left(x, most(exponent, 0)), multiplier);
    return fixed_right(product, most(-exponent, 0));
}

/* Q0 to Q0, by three steps of Newton's method. */
static inline int64_t one_over_one_plus(int64_t x) {
    int64_t half = (x + INT32_MAX + 1) >> 1;
    int64_t guess = FIXED(48.0 / 17, 2) + fixed_product(half, FIXED(-32.0 / 17, 2));
    for (int step = 0; step < 3; step++)
        guess += fixed_left(fixed_product(guess, FIXED(1.0, 2) - fixed_product(half, guess)), 2);
    return fixed_left(guess, 1);
}

/* Q0 of 2^(bits - 1) / x, for a positive x of that many bits. */
static inline int64_t fixed_reciprocal(int64_t x) {
    int64_t spare = 32 - bit_length(x);
    return one_over_one_plus((spare < 0 ? x >> -spare : x << spare) + INT32_MIN);
}

/* The multiplier and the exponent of 1 / sqrt(x), for `fixed_rescale`. */
static inline int64_t fixed_inverse_root(int64_t x, int64_t *exponent) {
    *exponent = 0;
    if (x <= 1) return INT32_MAX;
    int64_t pairs = (29 - bit_length(x)) >> 1, root = FIXED(1.0, 3);
    int64_t half = fixed_right((pairs < 0 ? x >> -2 * pairs : x << 2 * pairs) >> 1, 1);
    for (int step = 0; step < 5; step++) {
        int64_t cube = fixed_left(fixed_product(fixed_product(root, root), root), 6);
        root = fixed_left(fixed_product(root, FIXED(1.5, 3)) - fixed_product(half, cube), 3);
    }
    *exponent = least(pairs - 11, 0);
    return shifted_left(fixed_product(root, FIXED(ROOT_OF_HALF, 0)), most(pairs - 11, 0));
}

/* Q12 to Q5, for an x of at least 1. */
static inline int64_t fixed_log(int64_t x) {
    const int64_t root = FIXED(ROOT_OF_HALF, 0), center = FIXED(1 / FOURTH_ROOT_OF_2, 0);
    int64_t whole = bit_length(x), halved = bit_length(fixed_product(x, root));
    int64_t rest = least(fixed_left(fixed_product(fixed_left(x, 31 - whole), root), 1),
                         fixed_left(x, most(31 - halved, 0)));
    int64_t quarters = most(4 * (whole - 20) + 1, 4 * (halved - 19) - 1);
    int64_t gap = 2 * (rest - center), square = fixed_product(gap, gap);
    int64_t cubic =
        fixed_product(fixed_product(gap, square), FIXED(11.0 / 240 * FOURTH_ROOT_OF_2, 0));
    int64_t slope = FIXED(2 / FOURTH_ROOT_OF_2 - FOURTH_ROOT_OF_2, 0) +
                    fixed_product(square, FIXED(FOURTH_ROOT_OF_2 / 20, 0));
    int64_t divisor = fixed_product((rest + center + 1) >> 1, slope + gap) +
                      fixed_product(gap, FIXED(FOURTH_ROOT_OF_2 / 4, 0));
    int64_t ratio =
        fixed_product(fixed_right(fixed_product(gap, rest) + cubic, 6), one_over_one_plus(divisor));
    return fixed_left(fixed_product(quarters * (1L << 23), FIXED(LOG_OF_2, 0)) + ratio, 1);
}

/* Floats. A NaN passes through a comparison, and becomes the integer 0. A maximum or
   a minimum takes -0 to be less than +0. */

static inline float smaller(float a, float b) {
    return (a == b ? signbit(a) : a < b || a != a) ? a : b;
}

static inline float larger(float a, float b) {
    return (a == b ? signbit(b) : a > b || a != a) ? a : b;
}

static inline float clipped(float x, float low, float high) {
    return smaller(larger(x, low), high);
}

static inline float signum(float x) { return x > 0 ? 1.0f : x < 0 ? -1.0f : x; }

static inline float logistic(float x) { return 1 / (1 + expf(-x)); }

static inline float softplus(float x) { return larger(x, 0) + log1pf(expf(-fabsf(x))); }

/* The remainder that has the divisor's sign. */
static inline float modulo(float a, float b) {
    float rest = fmodf(a, b);
    return rest == 0 ? copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline float floor_quotient(float a, float b) {
    if (b == 0) return a / b;
    float rest = fmodf(a, b), near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return near == 0 ? copysignf(0, a / b) : floorf(near) + (near - floorf(near) > 0.5f);
}

static inline int64_t truncated(float x) {
    return x != x ? 0 : (int64_t)clipped(x, -9.2233715e18f, 9.2233715e18f);
}

static inline uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* With ties to even, or away from zero. It works on the bits, for processors without floats. */
static inline int64_t nearest(float x, int to_even) {
    uint32_t bits = bits_of(x), mantissa = (bits & 0x7FFFFF) | 0x800000;
    int shift = 150 - (int)(bits >> 23 & 255);
    if (shift < 1) return truncated(x);
    if (shift > 24) return 0;
    uint32_t half = ((uint32_t)1 << (shift - 1)) - (to_even && !(mantissa >> shift & 1));
    int32_t whole = (int32_t)((mantissa + half) >> shift);
    return bits >> 31 ? -whole : whole;
}

static inline float from_bfloat16(uint16_t bits) { return float_of((uint32_t)bits << 16); }

static inline uint16_t to_bfloat16(float x) {
    uint32_t bits = bits_of(x);
    return (uint16_t)(x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float from_float16(uint16_t bits) {
    uint32_t size = bits & 0x7FFF;
    float x = size < 0x400 ? (float)size / 16777216
                           : float_of((size << 13) + (size < 0x7C00 ? 0x38000000 : 0x70000000));
    return bits >> 15 ? -x : x;
}

static inline uint16_t to_float16(float x) {
    uint32_t sign = bits_of(x) >> 16 & 0x8000, size = bits_of(fabsf(x));
    if (x != x) return (uint16_t)(sign | 0x7E00);
    if (size < 0x38800000) return (uint16_t)(sign | nearest(fabsf(x) * 16777216, 1));
    return (uint16_t)(sign | least((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00));
}

/* Detection. A box is its top, left, bottom and right. */

static inline float area_of(float top, float left, float bottom, float right) {
    return larger(bottom - top, 0) * larger(right - left, 0);
}

static inline float overlap_of(const float *a, const float *b) {
    float shared =
        area_of(larger(a[0], b[0]), larger(a[1], b[1]), smaller(a[2], b[2]), smaller(a[3], b[3]));
    float either = area_of(a[0], a[1], a[2], a[3]) + area_of(b[0], b[1], b[2], b[3]) - shared;
    return either > 0 ? shared / either : 0;
}

/* The place of the best of the scores that are not NaN, or else -1. Among equals, the first. */
static inline long best_of(const float *scores, long count) {
    long best = -1;
    for (long at = 0; at < count; at++)
        if (best < 0 ? scores[at] == scores[at] : scores[at] > scores[best]) best = at;
    return best;
}

#endif
