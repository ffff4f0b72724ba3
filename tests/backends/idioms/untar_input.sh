#!/bin/bash
set -e
tar -xzf archive.tar.gz
cat unpacked/*.txt > joined.txt
