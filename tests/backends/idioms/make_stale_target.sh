#!/bin/bash
set -e
make --no-print-directory -C project
cat project/stale.out project/fresh.out
