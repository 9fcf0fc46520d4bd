"""Runs the CUDA backend with no GPU: its real source, compiled by g++, under a stand-in for CuPy.

It checks what the kernels compute, their barriers, their addresses and their arguments. It says nothing about speed.
"""
