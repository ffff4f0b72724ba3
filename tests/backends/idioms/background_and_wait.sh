#!/bin/bash
set -e
for part in 1 2 3; do
    seq "$part" 3 30 > "part$part.txt" &
done
wait
sort -n part?.txt | tail -n 1
