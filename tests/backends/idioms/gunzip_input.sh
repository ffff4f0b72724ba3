#!/bin/bash
set -e
gunzip reads.fa.gz
grep -c '^>' reads.fa
