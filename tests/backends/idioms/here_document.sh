#!/bin/bash
set -e
rows=$(wc -l < table.csv)
cat > input.deck <<DECK
rows $rows
DECK
awk '{ print $2 * 2 }' <<< "$(cat input.deck)"
