#!/bin/bash
set -e
for sample in samples/*.txt; do
    wc -c < "$sample" > "${sample%.txt}.size.txt"
done
rm -r samples/deep
