#!/bin/bash
set -e
cp -r samples copy
echo edited >> copy/a.txt
cat samples/a.txt
