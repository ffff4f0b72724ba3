#!/bin/bash
set -e
paste <(head -n 3 numbers.txt) <(tail -n 3 numbers.txt) > pairs.txt
