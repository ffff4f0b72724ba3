#!/usr/bin/env python3
"""Sieve the Nth million: print how many primes it has, and save the widest gap between them."""

import math
import sys
from itertools import compress

SIZE = 1_000_000


def primes_between(low, high):
    low = max(low, 2)
    is_prime = bytearray([1]) * (high - low)
    for factor in primes_between(2, math.isqrt(high) + 1) if high > 4 else ():
        first = max(factor * factor, -(-low // factor) * factor) - low
        is_prime[first::factor] = bytes(len(range(first, high - low, factor)))
    return list(compress(range(low, high), is_prime))


start = int(sys.argv[1]) * SIZE
primes = primes_between(start, start + SIZE)
print(len(primes))
with open("widest-gap.txt", "w") as file:
    print(*max(zip(primes, primes[1:]), key=lambda pair: pair[1] - pair[0]), file=file)
