#!/bin/bash
set -e
echo "one more run" >> notes.txt
wc -l < notes.txt
