"""What every role agrees on (task, statistics, wire format), and the aggregator."""
