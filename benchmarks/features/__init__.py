"""Every feature, timed beside a baseline. docs/feature-speed.md has the method and the figures."""
