#!/bin/bash
set -e
sort -rn -o numbers.txt numbers.txt
head -n 1 numbers.txt
