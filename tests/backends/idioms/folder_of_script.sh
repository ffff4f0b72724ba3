#!/bin/bash
set -e
cd "$(dirname "$(readlink -f "$0")")"
source ./variables.sh
echo "$TEMPERATURE" > temperature.txt
