#!/bin/bash
set -e
sleep 600 &
trap 'kill $!' EXIT
echo computed > result.txt
