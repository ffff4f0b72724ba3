#!/bin/bash
set -e
mkdir -p results/{low,high}
echo 1 > results/low/summary.txt
echo 2 > results/high/summary.txt
echo 3 > "results/with space.txt"
