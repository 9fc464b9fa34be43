"""What a running gate shows of itself: metrics, health, statistics, alert rules and the trail."""
