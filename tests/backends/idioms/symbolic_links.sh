#!/bin/bash
set -e
ln -s table.csv current.csv
wc -l < current.csv > rows.txt
rm current.csv
ln -s rows.txt latest.txt
