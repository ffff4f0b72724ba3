#!/bin/bash
set -e
mkfifo stream
gzip -dc reads.fa.gz > stream &
wc -l < stream
rm stream
