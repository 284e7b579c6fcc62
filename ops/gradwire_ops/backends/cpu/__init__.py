"""The fused engine for the CPU: kernels rendered to LLVM IR, and run on threads."""
