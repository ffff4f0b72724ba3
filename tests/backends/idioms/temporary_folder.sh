#!/bin/bash
set -e
work=$(mktemp -d)
sort -r numbers.txt > "$work/sorted"
head -n 2 "$work/sorted" > top.txt
