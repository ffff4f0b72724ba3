#!/bin/bash
set -e
mv table.csv finished.csv
rm notes.txt < /dev/null
