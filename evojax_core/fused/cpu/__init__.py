"""The code generator for x86-64 CPUs: LLVM IR, with explicit SIMD vectors."""
