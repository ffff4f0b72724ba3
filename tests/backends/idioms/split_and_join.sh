#!/bin/bash
set -e
split -l 40 numbers.txt chunk.
cat chunk.* | cmp - numbers.txt
