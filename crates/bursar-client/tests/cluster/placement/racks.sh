#!/bin/sh
# Puts each run's first address in one rack and the rest in another, and logs its runs.
echo "$@" >>"$0.runs"
rack=/first
for _ in "$@"; do
  echo "$rack"
  rack=/rest
done
