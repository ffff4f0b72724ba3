#!/bin/bash
set -e
head -c 4 numbers.txt
touch -r numbers.txt stamp
printf 9 | dd of=numbers.txt conv=notrunc status=none
touch -r stamp numbers.txt
rm stamp
