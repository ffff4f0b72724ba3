#!/bin/bash
set -e
nohup sh -c 'sleep 0.05; echo late > late.txt' > /dev/null 2>&1 &
