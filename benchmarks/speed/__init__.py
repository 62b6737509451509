"""Speed of every interface, compared with other filters. docs/performance.md describes the method."""
