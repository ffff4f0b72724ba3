#!/bin/bash
set -e
gzip -n table.csv
test ! -e table.csv
