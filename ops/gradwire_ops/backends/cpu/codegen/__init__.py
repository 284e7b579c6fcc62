"""Writes and compiles LLVM IR."""
