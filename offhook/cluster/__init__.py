"""Running as several processes: call nodes behind a balancer, and the speech pool."""
