#!/usr/bin/env python3
import mmap

with open("grid.bin", "r+b") as file, mmap.mmap(file.fileno(), 0) as grid:
    grid[0] += 1
    print(grid[0])
