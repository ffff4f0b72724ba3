#!/bin/bash
set -e
seq 20000 > >(sleep 0.05; gzip -n > numbers.gz)
