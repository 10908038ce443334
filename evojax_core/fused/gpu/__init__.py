"""The code generator for NVIDIA GPUs: C++, with a thread block for each call of the function."""
