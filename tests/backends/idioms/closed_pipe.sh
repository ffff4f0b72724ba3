#!/bin/bash
set -e
yes | head -n 3
seq 1000000 | head -n 1 > first.txt
