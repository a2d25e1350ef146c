"""Speed, memory and accuracy beside the peers; docs/performance.md has the commands."""
