// Loops compiled a second time for AVX2, for the processors that turn out to have it.
#pragma once

namespace jax_tiles::cpu {

#ifdef __x86_64__
// Every processor with the first has the second.
#define JAX_TILES_AVX2 gnu::target("avx2,f16c")

template <auto Function, class Result, class... Arguments>
[[JAX_TILES_AVX2, gnu::flatten]] Result with_avx2(Arguments... arguments) {
  return Function(arguments...);
}
#endif

// The fastest version of a function that can run here.
template <auto Plain, auto Avx2 = Plain>
auto fastest() {
  return []<class Result, class... Arguments>(Result (*plain)(Arguments...)) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return &with_avx2<Avx2, Result, Arguments...>;
#endif
    return plain;
  }(Plain);
}

}  // namespace jax_tiles::cpu
