#!/usr/bin/env python3
import multiprocessing

if __name__ == "__main__":
    with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
        found = manager.list(pool.map(abs, range(-3, 3)))
        print(list(found))
