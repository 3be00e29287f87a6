# The chart's own values.
