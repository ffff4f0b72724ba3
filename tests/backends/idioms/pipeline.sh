#!/bin/bash
set -e
tail -n +2 table.csv | cut -d, -f2 | sort | uniq -c | tee counts.txt | wc -l
